"""A node, which is what `steadyline web` runs: a main process and its two children.

The main process accepts connections, and hands each to one of the children. The call process
carries the calls. The pages process serves people and their programs, who therefore cannot slow the
audio. Either child can crash or be replaced while the other goes on.
"""
