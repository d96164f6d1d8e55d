from steadyline.cli import main

main()
