"""What Twilio would log in its debugger."""


class Problem(Exception):
    """One of Twilio's numbered errors or warnings."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
