"""The error that a command prints as one line, without a traceback."""


class SetupError(Exception):
    """A mistake that the person who runs Steadyline has to fix. Its message is one line."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
