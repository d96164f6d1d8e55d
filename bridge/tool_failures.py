"""The words in which a tool run's failure is recorded, and which of them are the service's fault.

A service failure is a tool that is unreachable, times out or breaks off, or that answers 401, 403,
408, 429 or anything else but 2xx and 4xx. Any other 4xx is the service's answer, such as "we are
full". Monitoring tells the two apart by these words, in stored runs too, so they never change.
"""

UNREACHABLE = "the service could not be reached"
BROKE_OFF = "the connection broke"
REQUEST_FAILED = "the request failed"
_TIMED_OUT = "no answer within"
_HTTP = "HTTP"

# These two regular expressions are for Postgres. The first is tried first.
SERVICE_FAILED = (
    f"^({UNREACHABLE}|{BROKE_OFF}|{REQUEST_FAILED}|{_TIMED_OUT} |{_HTTP} ([^4]|40[138]|429))"
)
SERVICE_ANSWERED = f"^{_HTTP} 4"


def timed_out(seconds: float) -> str:
    return f"{_TIMED_OUT} {seconds:g} s"


def http(status: int) -> str:
    return f"{_HTTP} {status}"
