"""What has happened to one call. The rest of the engine reads it, and changes it only through its methods."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchrunner.model.outcomes import Failure, Key, Retry, Transient, Unreachable


class Past(NamedTuple):
    """What an earlier run learnt of an unfinished key."""

    bad: bool
    signature: object
    note: Any


class CallState:
    keys: Sequence[Key]
    # The defaults are on the class, so that a new call costs little.
    attempts = refusals = strikes = _overloads = 0
    turn = 0
    """Its place among the calls of this run."""
    number = 0
    """The place of its latest request among all that were sent to its host."""
    sent = False
    """It has committed to a request that is unsafe to repeat."""
    last_failure: Failure | None = None
    probes: Any = None
    """The `Health` for which it last was the prober."""
    failed_at = _refused_at = math.inf
    convicted = bad = False
    """Its failures are the key's own, and no sign of an outage."""
    is_to_be_halved = False
    """It is part of a batch that failed every try, so halving it again is worth more than a retry."""
    past: Past | None = None
    """Set if it failed in an earlier run, or was unfinished when that run stopped."""
    cost: Mapping[str, float] | None = None
    """What the try in flight has used up, by meter."""
    answered = 0
    """In a job with a ledger, the requests of its tries that went well."""
    is_failing = False
    """There too: its latest try did not go well."""
    costless: tuple[str, ...] = ()
    """There too: the meters that found no number in a good reply, and have yet to find any."""

    @property
    def size(self) -> int:
        """The length of its keys and their files, which a cost may grow with."""
        raise NotImplementedError

    @property
    def deadline(self) -> float:
        """As `Macro.deadline`."""
        raise NotImplementedError

    async def rest(self, seconds: float) -> None:
        """Wait without holding up any other key."""
        raise NotImplementedError

    @property
    def makes_way(self) -> bool:
        """If it rests, a new key will be called in its place."""
        raise NotImplementedError

    def step_aside(self) -> None:
        """Lend its place to the next key."""
        raise NotImplementedError

    async def step_in(self) -> bool:
        """Take it back. True if it had been lent."""
        raise NotImplementedError

    def probing(self, health: Any) -> None:
        self.probes = health

    def resume(self, past: Past) -> None:
        self.past, self.failed_at = past, -math.inf

    def sending(self, number: int) -> None:
        self.attempts += 1
        self.number = number

    def tried(self, answered: int) -> None:
        """So many requests of a metered try were answered."""
        self.answered, self.is_failing = self.answered + answered, not answered

    def take_cost(self) -> Mapping[str, float]:
        cost, self.cost = self.cost or {}, None
        return cost

    def gave_no_cost(self, meter: str) -> None:
        self.costless += (meter,)

    def spend(self, cost: Mapping[str, float]) -> None:
        before = self.cost or {}
        self.cost = {**before, **{name: before.get(name, 0) + more for name, more in cost.items()}}

    def failed(self, failure: Failure) -> None:
        self.last_failure = failure

    def repeats(self, failure: Failure) -> bool:
        """An earlier run found the key bad for the same failure."""
        return self.past is not None and self.past.bad and self.past.signature == failure.signature

    def weigh(self, failure: Failure, now: float, newest_answer: float) -> None:
        """A key is bad if it says so itself, or fails again after others were answered."""
        if isinstance(failure, Unreachable):
            self.bad = False
        elif isinstance(failure, Retry) or newest_answer > self.failed_at or self.repeats(failure):
            self.bad = True
        self.failed_at = now

    def halved_from(self, whole: "CallState", failure: Failure) -> None:
        self.bad = whole.bad
        self.is_to_be_halved = isinstance(failure, Transient) and len(self.keys) > 1

    def blame(self) -> None:
        self.bad = True

    def overloaded(self, newest_answer: float) -> int:
        """How often it has now met an overload again after others were answered."""
        self._overloads += newest_answer > self.failed_at
        return self._overloads

    def refused(self, now: float, newest_answer: float) -> bool:
        """True if others have passed since its last refusal, which is a strike against it."""
        others_passed = self.refusals > 0 and newest_answer > self._refused_at
        self.strikes += others_passed
        self.refusals, self._refused_at = self.refusals + 1, now
        return others_passed

    def excuse(self) -> None:
        """The latest refusal costs it no attempt."""
        self.attempts -= 1

    def convict(self) -> None:
        """Its refusals are about the key, and count from now on."""
        self.convicted = self.bad = True
        self.attempts = max(self.attempts, self.refusals)

    def forget_refusals(self) -> None:
        self.refusals, self.strikes, self.convicted = 0, 0, False
