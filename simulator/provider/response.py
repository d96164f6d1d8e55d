"""One response, from `response.created` to `response.done`."""

import asyncio
import base64
import random
import re
import secrets
from collections.abc import Callable

import orjson

from simulator import ulaw
from simulator.provider.behaviour import Answer
from simulator.provider.conversation import Conversation, Item
from simulator.provider.events import Event, new_id
from simulator.provider.voice import Spoken

DELTA_MS = (50, 500)
DELTAS_PER_BURST = (1, 3)
CALLER_MS_PER_TOKEN = 100
MODEL_MS_PER_TOKEN = 50
CHARACTERS_PER_TOKEN = 4
_ERROR_KINDS = {"server_error": "server_error", "insufficient_quota": "insufficient_quota"}


class Response:
    """`options` is the session's configuration, overlaid with the request's."""

    def __init__(
        self,
        answer: Answer,
        spoken: Spoken,
        options: Event,
        conversation: Conversation,
        emit: Callable[[Event], None],
    ) -> None:
        self.id = new_id("resp")
        self.in_band = options.get("conversation") != "none"
        self.done = False
        self._answer = answer
        self._spoken = spoken
        self._options = options
        self._conversation = conversation
        self._emit = emit
        self._output: list[Item] = []
        self._close_parts: Callable[[], None] | None = None
        self._is_text = answer.text_only or options["output_modalities"] == ["text"]
        self._input_tokens = self._count_input()
        self._report("response.created", "in_progress", None, None)

    @property
    def speaks(self) -> bool:
        return self._has_message and not self._is_text

    @property
    def _has_message(self) -> bool:
        answer = self._answer
        scripted = answer.seconds is not None or answer.transcript is not None
        return answer.status != "failed" and (answer.tool is None or scripted)

    async def run(self, reply_seconds: float) -> None:
        answer = self._answer
        await asyncio.sleep(reply_seconds + answer.delay_seconds)
        if answer.status == "failed":
            kind = _ERROR_KINDS.get(answer.error_code, "invalid_request_error")
            error = {"type": kind, "code": answer.error_code, "message": answer.error_message}
            self.finish("failed", {"error": error})
            return
        if self._has_message and not await self._send_message():
            return
        if answer.tool is not None:
            self._close_item("completed")
            self._send_call(answer.tool)
        incomplete = answer.status == "incomplete"
        self.finish(answer.status, {"reason": "max_output_tokens"} if incomplete else None)

    def finish(self, status: str, details: Event | None) -> None:
        """Close whatever is open and send `response.done`."""
        self.done = True
        self._close_item("completed" if status == "completed" else "incomplete")
        self._report(
            "response.done", status, details and {"type": status, **details}, self._usage()
        )
        limit = {"name": "tokens", "limit": 800_000, "remaining": 790_000, "reset_seconds": 0.75}
        self._emit({"type": "rate_limits.updated", "rate_limits": [limit]})

    async def _send_message(self) -> bool:
        """Return False if it stalled."""
        body = {"id": self._spoken.item_id, "type": "message", "role": "assistant", "content": []}
        item, place = self._open_item(body)
        place["content_index"] = 0
        part, key = ("text", "text") if self._is_text else ("audio", "transcript")
        words_event = (
            "response.output_text" if self._is_text else "response.output_audio_transcript"
        )
        content = {"type": f"output_{part}", key: ""}
        self._emit(
            {"type": "response.content_part.added", **place, "part": {"type": part, key: ""}}
        )
        item.body["content"] = [content]

        def close() -> None:
            if not self._is_text:
                self._emit({"type": "response.output_audio.done", **place})
            self._emit({"type": f"{words_event}.done", **place, key: content[key]})
            whole = {"type": part, key: content[key]}
            self._emit({"type": "response.content_part.done", **place, "part": whole})

        def send_words(share: float) -> None:
            due = words[len(said) : round(len(words) * share)]
            for word in due:
                said.append(word)
                content[key] += word
                self._delta(f"{words_event}.delta", place, word)

        self._close_parts = close
        words = re.findall(r"\s*\S+", self._spoken.transcript)
        said: list[str] = []
        if self._is_text:
            send_words(1)
            return True
        return await self._send_audio(item, place, send_words)

    async def _send_audio(
        self, item: Item, place: Event, send_words: Callable[[float], None]
    ) -> bool:
        audio_format = self._options["audio"]["output"]["format"]["type"]
        audio, stall = self._spoken.audio, self._answer.stall_after_seconds
        end = len(audio) if stall is None else min(len(audio), round(stall * ulaw.RATE))
        sent = burst_start = 0
        dice = random.Random(self._spoken.serial)
        while sent < end:
            await asyncio.sleep((sent - burst_start) / ulaw.RATE / self._answer.pace)
            burst_start = sent
            for _ in range(dice.randint(*DELTAS_PER_BURST)):
                size = dice.randint(*(ms * ulaw.BYTES_PER_MS for ms in DELTA_MS))
                if chunk := audio[sent : min(sent + size, end)]:
                    sent += len(chunk)
                    item.audio_ms = sent // ulaw.BYTES_PER_MS
                    send_words(sent / len(audio))
                    delta = base64.b64encode(ulaw.encode(chunk, audio_format)).decode()
                    self._delta("response.output_audio.delta", place, delta)
        return stall is None

    def _send_call(self, name: str) -> None:
        given, call_id = self._answer.arguments, new_id("call")
        arguments = given if isinstance(given, str) else orjson.dumps(given).decode()
        body = {"id": new_id("item"), "type": "function_call", "name": name, "call_id": call_id}
        item, place = self._open_item({**body, "arguments": ""})
        place["call_id"] = call_id
        for at in range(0, len(arguments), 8):
            self._delta("response.function_call_arguments.delta", place, arguments[at : at + 8])
        item.body["arguments"] = arguments
        done = {"type": "response.function_call_arguments.done", **place, "name": name}
        self._close_parts = lambda: self._emit({**done, "arguments": arguments})

    def _open_item(self, body: Event) -> tuple[Item, Event]:
        item = Item({**body, "object": "realtime.item", "status": "in_progress"})
        self._output.append(item)
        if self.in_band:
            self._conversation.items.append(item)
        self._announce("added")
        return item, {**self._position(), "item_id": body["id"]}

    def _close_item(self, status: str) -> None:
        if self._close_parts:
            self._close_parts()
            self._close_parts = None
            self._output[-1].body["status"] = status
            self._announce("done")

    def _position(self) -> Event:
        return {"response_id": self.id, "output_index": len(self._output) - 1}

    def _announce(self, stage: str) -> None:
        item = self._output[-1]
        self._emit({"type": f"response.output_item.{stage}", **self._position(), "item": item.body})
        self._conversation.announce(item, stage)

    def _delta(self, kind: str, place: Event, delta: str) -> None:
        self._emit({"type": kind, **place, "delta": delta, "obfuscation": secrets.token_urlsafe(6)})

    def _report(self, kind: str, status: str, details: Event | None, usage: Event | None) -> None:
        output = self._options["audio"]["output"]
        response = {
            "object": "realtime.response",
            "id": self.id,
            "status": status,
            "status_details": details,
            "output": [item.body for item in self._output],
            "conversation_id": self._conversation.id if self.in_band else None,
            "output_modalities": self._options["output_modalities"],
            "max_output_tokens": self._options["max_output_tokens"],
            "audio": {"output": {"format": output["format"], "voice": output["voice"]}},
            "usage": usage,
            "metadata": self._options.get("metadata"),
        }
        self._emit({"type": kind, "response": response})

    def _count_input(self) -> Event:
        items = [] if "input" in self._options else self._conversation.items
        characters = len(self._options["instructions"]) + _characters(items)
        audio_ms = sum(item.audio_ms for item in items)
        return {
            "text_tokens": characters // CHARACTERS_PER_TOKEN,
            "audio_tokens": audio_ms // CALLER_MS_PER_TOKEN,
            "image_tokens": 0,
        }

    def _usage(self) -> Event:
        read = self._input_tokens
        written = {
            "text_tokens": _characters(self._output) // CHARACTERS_PER_TOKEN,
            "audio_tokens": sum(item.audio_ms for item in self._output) // MODEL_MS_PER_TOKEN,
        }
        cached = {"cached_tokens": 0, "cached_tokens_details": dict.fromkeys(read, 0)}
        return {
            "total_tokens": sum(read.values()) + sum(written.values()),
            "input_tokens": sum(read.values()),
            "output_tokens": sum(written.values()),
            "input_token_details": read | cached,
            "output_token_details": written,
        }


def _characters(items: list[Item]) -> int:
    parts = [part for item in items for part in item.body.get("content", [item.body])]
    keys = ("text", "transcript", "arguments", "output")
    return sum(len(part.get(key) or "") for part in parts for key in keys)
