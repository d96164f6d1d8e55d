class SetupError(Exception):
    """Something that the person who runs Steadyline has to mend. Its text is one line."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
