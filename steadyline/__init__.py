"""The Django project: configuration, commands, the launcher, and the wiring of a node.

Every process starts here, in `cli`, and then runs one of the commands in `management`.
"""
