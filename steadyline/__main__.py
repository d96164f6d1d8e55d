"""Runs the command line for `python -m steadyline`, which is how the launcher starts children."""

from steadyline.cli import main

main()
