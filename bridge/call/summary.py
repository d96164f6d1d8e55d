"""Keeps a rolling summary of the call, so that turns can be dropped without losing their facts."""

from bridge.call import context
from bridge.call.commands import Command, Summarise
from bridge.call.conversation import Conversation
from bridge.call.tools import Tools

EVERY_TURNS = 8
WAIT_SECONDS = 6.0
LIMIT_CHARS = 3000
# The newest turns can still be cut or transcribed, so they are summarised again next time.
UNSETTLED_TURNS = 2


class Summariser:
    def __init__(self, out: list[Command], conversation: Conversation, tools: Tools) -> None:
        self.deadline: float | None = None  # set while a summary is awaited
        self._out = out
        self._conversation = conversation
        self._tools = tools
        self._request = 0
        self._asked_to = 0
        self._covers = 0

    def ask(self, session: int, now: float, new_turns: int = EVERY_TURNS) -> None:
        turns = self._conversation.turns
        if (
            self.deadline is None
            and sum(turn.number > self._asked_to for turn in turns) >= new_turns
        ):
            self._request += 1
            self._asked_to = turns[-1].number
            settled = turns[:-UNSETTLED_TURNS]
            self._covers = settled[-1].number if settled else 0
            self.deadline = now + WAIT_SECONDS
            notes = context.to_summarise(self._conversation, self._tools.runs)
            self._out.append(Summarise(session, self._request, context.SUMMARY_INSTRUCTIONS, notes))

    def arrived(self, request: int, text: str) -> None:
        """A late summary is still welcome, unless a newer one has been asked for."""
        if request == self._request:
            self.deadline = None
            if text.strip():
                self._conversation.summarised(text.strip()[:LIMIT_CHARS], self._covers)

    def advance(self, now: float) -> None:
        if self.deadline is not None and now >= self.deadline:
            self.deadline = None
