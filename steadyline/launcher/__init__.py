"""The launcher: the process of `up` and `demo`, which starts and supervises all the others.

`up` is the entry point. `reaper` also runs as a process of its own, and nodes use `link`.
"""
