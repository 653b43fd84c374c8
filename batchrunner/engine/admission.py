"""When a new key may begin under a budget: the pages of a key that is left half done are paid for in vain."""

from batchrunner.engine.call_state import CallState

_UNKNOWN_LENGTH = 100  # calls, for a paged key before any has ended: a guess that fades as they do


class Admission:
    def __init__(self, *, is_paged: bool) -> None:
        self._is_paged = is_paged
        self._begun: set[CallState] = set()
        self._ended = self._longest = 0

    def begin(self, call: CallState) -> None:
        self._begun.add(call)

    def end(self, call: CallState) -> None:
        self._begun.discard(call)
        if call.answered:
            self._ended += 1
            self._longest = max(self._longest, call.answered)

    def has_room(self, calls_left: float) -> bool:
        """Whether so many calls would finish the keys that are begun, and one more."""
        if not self._is_paged and self._longest <= 1:
            return True
        # Only another key can show whether failures are an outage.
        if all(call.is_failing for call in self._begun):
            return True
        so_far = [call.answered for call in self._begun]
        each = max(self._longest, _UNKNOWN_LENGTH / (self._ended + 1))
        if max(so_far) > self._longest:  # there is no telling how long it will be
            each = max(each, 2 * max(so_far))
        return each * (len(so_far) + 1) - sum(so_far) <= calls_left
