#!/usr/bin/env python3
from steadyline.cli import main

if __name__ == "__main__":
    main()
