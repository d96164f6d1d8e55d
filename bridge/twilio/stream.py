"""The sending side of one Media Stream."""

from bridge.twilio import messages
from common.direct import Direct


class Stream:
    """Writes to Twilio at once. The socket buffers what it cannot send, so a call never waits."""

    def __init__(self, sid: str, socket: Direct) -> None:
        self.sid = sid
        self._socket = socket

    def play(self, audio: bytes, mark: str) -> None:
        self._socket.send_text(messages.media(self.sid, audio))
        self.mark(mark)

    def mark(self, name: str) -> None:
        self._socket.send_text(messages.mark(self.sid, name))

    def clear(self) -> None:
        self._socket.send_text(messages.clear(self.sid))

    def close(self) -> None:
        self._socket.close()
