"""From the pool's outcomes to the checkpoint's entries."""

import asyncio
from collections.abc import Sequence

from batchrunner.engine.pool import PoolCall
from batchrunner.job.watch import Watcher
from batchrunner.macros.documents import excerpt
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import (
    ErrorReply,
    Failure,
    InDoubt,
    Outcome,
    RecordsMissing,
    Reply,
    Unfit,
    Unsettled,
)
from batchrunner.model.secrets import Secrets
from checkpoints import Entry, GroupWriter, State

_MISSING_IN_A_ROW = 10
_UNFIT_AT_FIRST, _UNFIT_LATER = (
    20,
    100,
)  # calls in a row: hardly chance, even if just one answer in three fits
_NOTICES_OF_A_KIND = 3
_FIRST_REPLIES = 30
"""So many are looked at more closely, for what the user should hear of early."""
_FEW_REPLIES = 5
_BETWEEN_LOOKS = 0.01


class LogJournal:
    def __init__(self, writer: GroupWriter, secrets: Secrets, watcher: Watcher, *, any_done: bool) -> None:
        self.done = self.failed = 0
        self.room = writer.room
        self.unsafe_calls: set[PoolCall] = set()
        """Those that would be in doubt if the run ended now."""
        self.stop: Stopped | None = None
        """Once this is set, no further one begins."""
        self.is_muted = False
        self._writer = writer
        self._secrets = secrets
        self._hide = secrets.hide
        self._watcher = watcher
        self._any_done = any_done
        self._records_missing: list[RecordsMissing] = []
        self._unfit: set[int] = set()
        self._done_at_unfit = 0
        self._empty: list[Reply] = []
        self._told: dict[str, set[str]] = {}

    @property
    def full(self) -> bool:
        return self._writer.full

    def settle(self, call: PoolCall, outcomes: Sequence[Outcome]) -> None:
        if unsettled := self.record(call, outcomes):
            raise Stopped(self._hide(unsettled.message))
        if len(self._records_missing) >= _MISSING_IN_A_ROW:
            self._refuse_wrong_records()
        if isinstance(outcomes[0], Unfit):
            self.note_unfit(call, outcomes[0])

    def record(self, call: PoolCall, outcomes: Sequence[Outcome]) -> Unsettled | None:
        """Gives the outcome that asks for a setting, if any does."""
        self.unsafe_calls.discard(call)
        entries, unsettled = [], None
        for key_id, outcome in zip(call.ids, outcomes, strict=True):
            if isinstance(outcome, Reply):
                self.done += 1
                reply = None if outcome.no_store else outcome
                entries.append(Entry(key_id, "done", call.attempts, call.sent, outcome.status, reply))
                if reply and self.done <= _FIRST_REPLIES:
                    self._look_at(outcome)
            else:
                self.failed += 1
                entries.append(self._unfinished(key_id, call, outcome))
                unsettled = outcome if isinstance(outcome, Unsettled) else unsettled
        self._writer.add(entries)
        return unsettled

    def note_unfit(self, call: PoolCall, failure: Unfit) -> None:
        """Stop if nothing fits. Each try is noted, since new keys go out while the first await a retry."""
        if self.done > self._done_at_unfit or failure.is_partial:
            self._unfit, self._done_at_unfit = set(), self.done
        self._any_done |= failure.is_partial
        has_fitted = self.done or self._any_done
        if not (has_fitted and call.past):  # the stubborn keys of earlier runs all come together, at the end
            self._unfit.add(call.ids[0])
        if len(self._unfit) >= (_UNFIT_LATER if has_fitted else _UNFIT_AT_FIRST):
            raise Stopped(
                f"{len(self._unfit)} calls in a row gave no usable answer. {self._hide(failure.message)} "
                "Correct the prompt, --parse or --schema, then run again. If only these keys are at fault, "
                "just run again, and they will be called last."
            )

    def finish(self) -> None:
        if _FEW_REPLIES <= self.done < _FIRST_REPLIES:
            self._show_an_empty_reply()
        self._refuse_wrong_records()

    def _look_at(self, reply: Reply) -> None:
        if names := self._secrets.echoed(reply.body):
            self.tell(
                f"Replies contain the value of {names[0]}, and are stored as they came. If it is a "
                f'credential, add secrets = ["{names[0]}"] (--secrets {names[0]}) to remove it from all of '
                "them."
            )
        self._empty += [reply] if reply.empty else []
        if self.done == _FIRST_REPLIES:
            self._show_an_empty_reply()

    def _show_an_empty_reply(self) -> None:
        """An error that we do not know, or a wrong path, may look like no records."""
        if len(self._empty) == self.done and not self._any_done:
            first = excerpt(self._hide(self._empty[0].body[:20_000].decode(errors="replace")), 300)
            self.tell(f"The first {self.done} replies have no records. Is that right? One of them: {first}")

    def postpone(self, call: PoolCall, failure: Failure | None = None) -> None:
        self.unsafe_calls.discard(call)
        self._writer.add(
            [
                self._unfinished(i, call, failure, "pending") if failure else Entry(i, "pending")
                for i in call.ids
            ]
        )

    async def commit(self, call: PoolCall) -> None:
        state: State = "in_doubt" if call.note is None else "pending"
        if state == "pending":
            self.unsafe_calls.discard(call)
        elif self.stop and call not in self.unsafe_calls:
            while self.unsafe_calls:  # to stop now would keep their next requests from going out
                await asyncio.sleep(_BETWEEN_LOOKS)
            raise self.stop
        else:
            self.unsafe_calls.add(call)
        await self._writer.commit([Entry(i, state, call.attempts, True, note=call.note) for i in call.ids])

    def tell(self, notice: str) -> None:
        alike = self._told.setdefault(notice[:25], set())
        if notice not in alike and len(alike) < _NOTICES_OF_A_KIND and not self.is_muted:
            alike.add(notice)
            self._watcher.tell(self._hide(notice))

    def _refuse_wrong_records(self) -> None:
        """Stop if the records path has matched no reply at all."""
        if self._records_missing and not (self.done or self._any_done):
            last = self._records_missing[-1]
            reuse = "; the stored replies will be reused" if last.reply else ""
            raise Stopped(
                f"No reply fits --records. {self._hide(last.message)} Correct the path{reuse}. "
                "If this API leaves out empty lists, add --records-optional."
            )

    def _unfinished(self, key_id: int, call: PoolCall, failure: Failure, state: State = "failed") -> Entry:
        if isinstance(failure, RecordsMissing):
            self._records_missing = [*self._records_missing[-_MISSING_IN_A_ROW:], failure]
        # It is no good reply, so not even a suspected credential stays in it, unless it cannot be had again.
        reply, is_dear = failure.reply, call.sent and not isinstance(failure, ErrorReply)
        reply = None if reply and not is_dear and self._secrets.holds_any(reply.body) else reply
        return Entry(
            key_id,
            "in_doubt" if isinstance(failure, InDoubt) else state,
            call.attempts,
            call.sent,
            failure.status,
            error=self._secrets.storable(failure.message),
            detail=failure.detail and self._secrets.storable(failure.detail),
            note=call.note if failure.resumable else None,
            reply=reply,
        )
