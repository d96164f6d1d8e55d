"""The WebSocket to a provider.

It uses picows, which delivers frames by callback and writes at once, so that no frame waits for a
task to be scheduled.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from picows import (
    WSCloseCode,
    WSError,
    WSFrame,
    WSHandshakeError,
    WSListener,
    WSMsgType,
    WSProtocolError,
    WSTransport,
    ws_connect,
)

from bridge import causes
from bridge.call.events import (
    BadMessage,
    Failure,
    Pong,
    Relayed,
    Remedy,
    SessionCreated,
    SessionEnded,
    SessionEvent,
    SignOfLife,
)
from bridge.call.model.leg import CONNECT_SECONDS
from bridge.realtime import errors, protocol, tls
from bridge.realtime.provider import Provider
from bridge.realtime.tcp import dial

logger = logging.getLogger(__name__)

CLOSE_SECONDS = 1.0
MESSAGE_LIMIT_BYTES = 16 * 1024 * 1024
UNSENT_LIMIT_BYTES = 512 * 1024  # This is 40 s of the caller's frames.
RELAYED_UNSENT_LIMIT_BYTES = 8 * 1024 * 1024  # This is twice a gateway call's longest replay.

_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d)")
_TEXT = WSMsgType.TEXT
_TOO_BIG = SessionEnded(Failure(causes.MESSAGE_TOO_BIG), clean=True)
_FROZEN = SessionEnded(Failure(causes.FROZEN), clean=False)
_LOST = SessionEnded(Failure(causes.CONNECTION_LOST), clean=False)


class RealtimeSocket(WSListener):
    """Connects in the background, and passes each of the session's events to `report`.

    The last event is `SessionEnded`, unless we closed the session ourselves.
    """

    __slots__ = (
        "_closed", "_created", "_fragments", "_is_closing", "_relays", "_report", "_transport",
        "_write_paused", "provider", "task",
    )  # fmt: skip

    def __init__(
        self, provider: Provider, model: str, report: Callable[[SessionEvent], None]
    ) -> None:
        self.provider = provider
        self._report = report
        self._transport: WSTransport | None = None
        self._is_closing: Callable[[], bool] = lambda: True
        self._closed = self._created = self._relays = self._write_paused = False
        # These are the parts so far of a fragmented text message.
        self._fragments: bytearray | None = None
        self.task = asyncio.create_task(self._run(model))
        # The listener holds a whole call, with its audio, so an ended session lets go of it.
        self.task.add_done_callback(lambda _: self.report_to(lambda _: None))

    def report_to(self, report: Callable[[SessionEvent], None]) -> None:
        """Sends later events to another listener. A call does this when it takes a spare."""
        self._report = report

    def relay(self) -> None:
        """Reports each later message as `Relayed`, for a gateway's client."""
        self._relays = True

    def send(self, event: bytes) -> None:
        """Writes an event at once, or drops it if the connection has ended or is frozen.

        The call then replays the caller's audio to a new session. This runs for every frame.
        """
        transport = self._transport
        # The loop reports a broken connection only on a later pass. Until then each write would
        # fail again, and log a warning.
        if transport is None or self._closed or self._is_closing():
            return
        if not self._write_paused or self._has_room(transport):
            transport.send(_TEXT, event)

    def ping(self, sent_at: float) -> None:
        """Sends a ping that carries `sent_at`, which comes back in the `Pong` event."""
        if self._transport is not None and not (self._closed or self._is_closing()):
            self._transport.send_ping(repr(sent_at).encode())

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.task.cancel()

    def on_ws_connected(self, transport: WSTransport) -> None:
        self._transport, self._is_closing = transport, transport.underlying_transport.is_closing
        if self._closed:  # picows completes a handshake even after we have cancelled it.
            transport.send_close(WSCloseCode.OK)
            transport.disconnect()

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused = False

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        if frame.msg_type == _TEXT and frame.fin and not self._closed:
            self._decode(frame.get_payload_as_memoryview())
        else:
            self._on_rare_frame(transport, frame)

    def _has_room(self, transport: WSTransport) -> bool:
        """Returns whether the socket can buffer more.

        A relayed session is ended if it cannot, because a client's event must not be dropped.
        """
        unsent_bytes = transport.underlying_transport.get_write_buffer_size()
        if not self._relays:
            return unsent_bytes < UNSENT_LIMIT_BYTES
        if unsent_bytes >= RELAYED_UNSENT_LIMIT_BYTES:
            self._is_closing = lambda: True
            asyncio.get_running_loop().call_soon(self._end, _FROZEN)
        return unsent_bytes < RELAYED_UNSENT_LIMIT_BYTES

    def _on_rare_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        kind = frame.msg_type
        if kind == WSMsgType.CLOSE and transport.is_close_frame_sent:
            # This only answers our own close, so its code says nothing of why the session ended.
            transport.disconnect()
        elif kind == WSMsgType.CLOSE:
            payload = frame.get_payload_as_bytes()
            code, reason = int.from_bytes(payload[:2]) or 1005, payload[2:].decode(errors="replace")
            self._end(SessionEnded(errors.from_close(code, reason), clean=True))
            transport.send_close(WSCloseCode.OK)
            transport.disconnect()
        elif self._closed:
            return
        elif kind == _TEXT or (kind == WSMsgType.CONTINUATION and self._fragments is not None):
            self._add_fragment(frame)
        else:
            self._report(_non_text_event(transport, frame))

    def _add_fragment(self, frame: WSFrame) -> None:
        fragments = self._fragments or bytearray()
        fragments += frame.get_payload_as_memoryview()
        self._fragments = None if frame.fin else fragments
        if len(fragments) > MESSAGE_LIMIT_BYTES:
            self._end(_TOO_BIG)
        elif frame.fin:
            self._decode(fragments)
        else:
            self._report(SignOfLife())

    def _decode(self, text: memoryview | bytearray) -> None:
        """Reports a text message. A second `session.created` counts as a bad message."""
        event = protocol.decode(text)
        if isinstance(event, SessionCreated):
            event = BadMessage() if self._created else replace(event, message=bytes(text))
            self._created = True
        elif self._relays:
            event = Relayed(event, bytes(text))
        self._report(event)

    def _end(self, ended: SessionEnded) -> None:
        if not self._closed:
            self.close()
            self._report(ended)

    async def _run(self, model: str) -> None:
        try:
            if failure := await self._connect(model):
                self._closed = True
                self._report(SessionEnded(failure, clean=False))
                return
            assert self._transport is not None
            ended = _LOST
            try:
                await self._transport.wait_disconnected()
            except WSProtocolError as error:
                ended = _TOO_BIG if error.code == WSCloseCode.MESSAGE_TOO_BIG else _LOST
            except (WSError, OSError):
                pass
            except Exception:  # One of our own callbacks raised this.
                logger.exception("A session failed inside Steadyline")
            if not self._closed:
                self._closed = True
                self._report(ended)
        except asyncio.CancelledError:
            # The task would keep this error, whose traceback refers back to the session.
            if not self._closed:
                raise
        finally:
            await self._close_transport()

    async def _connect(self, model: str) -> Failure | None:
        """Opens the WebSocket. Returns the failure, or None on success."""
        if not self.provider.api_key:
            return Failure(causes.NO_API_KEY, "OPENAI_API_KEY is not set", Remedy.GIVE_UP)
        url = self.provider.address(model)
        is_secure = url.scheme == "wss"
        try:
            await ws_connect(
                lambda: self,
                str(url),
                ssl_context=tls.context() if is_secure else None,
                use_aiofastnet=not is_secure or tls.can_use_aiofastnet(),
                extra_headers=self.provider.headers,
                max_frame_size=MESSAGE_LIMIT_BYTES,
                enable_auto_pong=False,
                max_redirects=0,  # A redirect would send the API key to another URL.
                socket_factory=lambda address: dial(address.host, address.port),
                # Whoever opened the session times out before this does.
                websocket_handshake_timeout=CONNECT_SECONDS + 1,
            )
        except WSHandshakeError as error:
            # picows has no status for an answer in HTTP/1.0, or with a code that is not standard.
            if refusal := _STATUS_LINE.match(error.raw_header or b""):
                return errors.from_handshake(int(refusal[1]))
            return Failure(causes.CONNECT_FAILED, type(error).__name__)
        except Exception as error:
            return Failure(causes.CONNECT_FAILED, type(error).__name__)
        return (
            None if self._transport else Failure(causes.CONNECT_FAILED, "closed without an answer")
        )

    async def _close_transport(self) -> None:
        if (transport := self._transport) is None:
            return
        try:
            if not transport.is_disconnected:
                transport.send_close(WSCloseCode.OK)
                with suppress(TimeoutError, WSError, OSError):
                    async with asyncio.timeout(CLOSE_SECONDS):
                        await transport.wait_disconnected()
        finally:
            transport.disconnect(graceful=False)
            self._transport = None


def _non_text_event(transport: WSTransport, frame: WSFrame) -> SessionEvent:
    payload = frame.get_payload_as_bytes()
    if frame.msg_type == WSMsgType.PING:
        transport.send_pong(payload)
    elif frame.msg_type == WSMsgType.PONG:
        with suppress(ValueError):  # An unsolicited pong has another payload.
            return Pong(float(payload))
    return BadMessage() if frame.msg_type == WSMsgType.BINARY else SignOfLife()
