"""Tells a model that rightly lets a turn pass from one that has stopped answering."""

from bridge import causes
from bridge.call.events import Failure, Remedy

# A call to `wait_for_user` is plainly a choice. An empty response could as well be a fault.
MOST_WAITED_TURNS = 6
MOST_EMPTY_TURNS = 3


class ChosenSilence:
    def __init__(self) -> None:
        self._turns = 0
        self._failed_before = False

    def note_answer(self) -> None:
        self._turns, self._failed_before = 0, False

    def note_silence(self, waited: bool) -> bool:
        """Counts one more turn without an answer. Returns whether the model now has to speak."""
        self._turns += 1
        if self._turns < (MOST_WAITED_TURNS if waited else MOST_EMPTY_TURNS):
            return False
        self._turns = 0
        return True

    def note_refusal_to_speak(self) -> Failure:
        """One new session may do better. If that is silent too, the cause lies in the call or the
        agent's instructions, and would follow it to any other session of that provider."""
        remedy = Remedy.GIVE_UP if self._failed_before else Remedy.RECONNECT
        self._turns, self._failed_before = 0, True
        return Failure(causes.NO_ANSWER, remedy=remedy)
