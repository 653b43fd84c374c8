"""Meters at work: every try is counted, and held to the budget and to the meters' rates.

A call's cost is known only afterwards. So a generous guess goes on disk before it is sent, and stands unless
its reply says better: after a timeout or a kill, the call may well have been billed.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from batchrunner.engine.admission import Admission
from batchrunner.engine.call_state import CallState
from batchrunner.engine.pace import Clock
from batchrunner.model.errors import Stopped
from batchrunner.model.meters import Account, Prices, Spending
from batchrunner.model.outcomes import Denied, Failure, NotSent, Outcome, Reply, Throttled, Unreachable
from batchrunner.model.units import CALLS, amount

T = TypeVar("T")
Work = Callable[[Any], Awaitable[Sequence[Outcome]]]

_RECENT = 20  # calls in the usual cost: enough to smooth it, and few enough to follow a drift
_HEADROOM = 8  # the budget must hold even if every call in flight costs so many times its guess
_BRAKING = 1.0  # seconds that the money left must last at the present pace: too few for anyone to miss
_QUICKEST = 0.001  # a call that takes less is counted as this long, which bounds that wariness
_BLIND_CALLS = 3  # lost before any cost is known: one or two may be chance
_FREE_CALLS = 20  # so many that cost nothing are no longer a warm cache
_EMPTY_KEYS = 100  # with no cost and no records, before any cost is known: they may be billed all the same
_ROUNDING = 1 + 1e-9  # ten calls at 0.1 fit a budget of 1
_SLACK = 0.02  # of a rate's period: so much of what cheap calls leave is kept for dear ones
_sending: ContextVar["Ledger | None"] = ContextVar("sending", default=None)


class _Meter:
    """One meter in this run."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.spent = self.in_flight = 0.0
        self.priced = self.free = self.blind = self.empty = self._largest = 0
        self.usual = 0.0
        """What a call has cost of late."""
        self.rates: list[_Rate] = []

    def scale(self, size: int) -> float:
        """A longer key than any so far may cost more in proportion."""
        return max(1, size / self._largest) if self._largest else 1

    def guess(self, size: int) -> float:
        """The dearest so far, and as much again as the costs have differed."""
        return (2 * self.account.dearest - self.account.cheapest) * self.scale(size)

    def learn(self, cost: float, size: int) -> None:
        account = self.account
        account.spent += cost
        self.spent += cost
        if cost:
            self.priced += 1
            self._largest = max(self._largest, size)
            self.usual += (cost - self.usual) / min(self.priced, _RECENT)
            account.dearest, account.cheapest = (
                max(account.dearest, cost),
                min(account.cheapest or cost, cost),
            )


class _Rate:
    """Each call pushes the next one back by its cost: first as expected, and then as it turns out."""

    def __init__(self, most: float, period: float) -> None:
        self._slack = _SLACK * period
        self.seconds_each = (period + self._slack) / most
        self.next_at = -math.inf

    def take(self, cost: float, now: float) -> None:
        self.next_at = max(self.next_at, now - self._slack) + cost * self.seconds_each

    def correct(self, by: float) -> None:
        self.next_at += by * self.seconds_each


class Ledger:
    def __init__(
        self,
        past: Spending,
        meters: Mapping[str, Prices],
        budget: tuple[str, float] | None,
        rates: list[tuple[str, float, float]],
        now: Clock,
        *,
        is_paged: bool = False,
    ) -> None:
        self._admission = Admission(is_paged=is_paged)
        self.follow_ups = self._widest = 0
        """In this run."""
        self.spending, self._budget, self._now = past, budget, now
        for name, prices in meters.items():
            account = past.accounts.setdefault(name, Account(unpriced=past.calls))
            if account.prices != prices:
                account.prices, account.dearest, account.cheapest = prices, 0, 0
        self.meters = {name: _Meter(past.accounts[name]) for name in meters}
        self._dropped = [account for name, account in past.accounts.items() if name not in meters]
        for name, most, period in rates:
            self.meters[name].rates.append(_Rate(most, period))
        self._held = ({name for name, _, _ in rates} | {budget[0] if budget else CALLS}) - {CALLS}
        self._rates = [rate for meter in self.meters.values() for rate in meter.rates]
        self.has_limits = bool(budget or rates)
        self._in_flight = self._timed = 0
        self._latency = math.inf
        """How long a good try has taken of late."""
        self._settled = asyncio.Event()
        self._fault: str | None = None

    def open(self, save: Callable[[], Awaitable[None]], tell: Callable[[str], None]) -> None:
        """`save` returns when `as_stored` is on disk."""
        self._save, self._tell = save, tell

    def as_stored(self) -> Any:
        """What a kill at this moment should leave."""
        stored = msgspec.to_builtins(self.spending)
        for field in ("calls", "follow_ups"):
            stored[field] += self._in_flight * (self.spending.widest - 1)
        for name, meter in self.meters.items():
            stored["accounts"][name]["assumed"] += meter.in_flight
        return stored

    def check(self) -> None:
        """Raise Stopped if a meter that sets a limit cannot be read."""
        if self._fault:
            raise Stopped(self._fault)

    def refuse_nesting(self) -> None:
        if self.has_limits and _sending.get() is self:  # it would wait for the request around it to end
            raise Stopped("With a budget or a meter's rate, call.send cannot be used within call.send.")

    def admits(self) -> bool:
        """Whether a new key may begin."""
        if not self._budget:
            return True
        name, most = self._budget
        if name == CALLS:
            return self._admission.has_room(most - self.spending.calls)
        meter = self.meters[name]
        left = most - meter.account.spent - meter.account.unconfirmed
        price = meter.usual or meter.account.dearest
        return self._admission.has_room(left / price if price else 0)

    async def attend(self, work: Work, call: CallState) -> Sequence[Outcome]:
        """Do a key's work, which holds its share of the budget until it ends."""
        self._admission.begin(call)
        outcomes: Sequence[Outcome] = ()
        try:
            outcomes = await work(call)
        except Failure as failure:
            outcomes = [failure] if len(call.keys) == 1 else ()  # a batch is left to its halves
            raise
        finally:
            self._admission.end(call)
            self._judge_costless(call, outcomes)
        return outcomes

    def _judge_costless(self, call: CallState, outcomes: Sequence[Outcome]) -> None:
        """A reply that stands for no records need not say a cost, so only now can a meter be blamed."""
        for name in call.costless:
            meter = self.meters[name]
            meter.empty += 1
            if not all(isinstance(each, Reply) and each.empty for each in outcomes):
                self._blame(name, "a good reply")
            elif meter.empty == _EMPTY_KEYS:
                self._blame(name, f"{meter.empty} replies without records")

    async def room(self, call: CallState) -> None:
        """Return when the call may go. Raise Stopped if it never may."""
        while (delay := self.delay(call)) > 0:
            self._settled.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay if delay < math.inf else None):
                    await self._settled.wait()

    def delay(self, call: CallState) -> float:
        """The seconds until it may go, unless a reply comes first."""
        self.check()
        # One call alone at first, and one more for each that has shown its cost.
        if self._in_flight and any(self._in_flight > self.meters[name].priced for name in self._held):
            return math.inf
        if self._budget and not self._affords(call, *self._budget):
            if self._in_flight:
                return math.inf
            raise self._spent(*self._budget)
        return max(rate.next_at for rate in self._rates) - self._now() if self._rates else 0

    def _affords(self, call: CallState, name: str, most: float) -> bool:
        if name == CALLS:
            widest = self.spending.widest  # until a reply has come, any call may be redirected
            in_flight = self._in_flight * (widest if self._widest else _HEADROOM)
            return self.spending.calls + in_flight - self._in_flight + widest <= most
        meter = self.meters[name]
        account = meter.account
        need = self._reserve(meter, call) if self._in_flight else account.dearest
        return account.spent + account.unconfirmed + need <= most * _ROUNDING

    def _reserve(self, meter: _Meter, call: CallState) -> float:
        """Room for a leap in costs, so fewer calls fly as the money shrinks, and the last go one by one.

        The more calls fly the worse a leap would be, and the quicker they are the less it costs to be wary.
        """
        calls = self._in_flight + 1
        leap = max(calls, _BRAKING / self._latency)
        return max(_HEADROOM * (meter.in_flight + meter.guess(call.size)), calls * leap * meter.usual)

    def _spent(self, name: str, most: float) -> Stopped:
        used = amount(self.spending.totals[name], name)
        if name == CALLS and self.spending.follow_ups:
            used += f", {self.spending.follow_ups:,} of them after a redirect or a refused token"
        if name != CALLS:
            account = self.meters[name].account
            if account.unconfirmed:
                used += f", and perhaps {amount(account.unconfirmed, name)} for calls that gave no cost"
            used += f", and a call has cost up to {amount(account.dearest, name)}"
        return Stopped(
            f"The next call could go over the budget of {amount(most, name)}: over all its runs, the job "
            f'has used {used}. To go on, run again with a larger one, such as budget = "{2 * most:.12g} '
            f'{name}" (--budget "{2 * most:.12g} {name}"). To see what is done so far: batchrunner export.'
        )

    async def metered(self, call: CallState, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Make one try. Nothing may be awaited between `room` and this."""
        size, now = call.size, self._now()
        guesses = {name: (m.guess(size), m.usual * m.scale(size)) for name, m in self.meters.items()}
        for name, (most, likely) in guesses.items():
            meter = self.meters[name]
            meter.in_flight += most
            meter.account.unpriced += not most
            for rate in meter.rates:
                rate.take(likely, now)
        for account in self._dropped:  # in case its meter comes back
            account.unpriced += 1
        self.spending.calls += 1
        self._in_flight += 1
        is_free, is_good, token = True, False, _sending.set(self)
        try:
            await self._save()
            is_free = False
            result = await request(*arguments)
            is_good = True
            self._time(self._now() - now)
            return result
        except Failure as failure:
            is_free = (
                isinstance(failure, NotSent | Unreachable | Throttled | Denied) or failure.wait is not None
            )
            raise
        finally:
            _sending.reset(token)
            self._in_flight -= 1
            cost = call.take_cost()
            self._count(call, 1 + int(cost.get(CALLS, 0)), is_good)
            for name, guess in guesses.items():
                self._settle(name, cost.get(name, 0 if is_free else None), *guess, size)
                if name not in cost and not is_free:
                    self._note_no_cost(call, name, is_good)
            self._settled.set()

    def _time(self, took: float) -> None:
        self._timed += 1
        before = self._latency if self._timed > 1 else took
        self._latency = max(_QUICKEST, before + (took - before) / min(self._timed, _RECENT))

    def _count(self, call: CallState, requests: int, is_good: bool) -> None:
        """The try's first request was counted before it went."""
        self.spending.calls += requests - 1
        self.spending.follow_ups += requests - 1
        self.follow_ups += requests - 1
        call.tried(requests if is_good else 0)
        if is_good:
            self.spending.widest = self._widest = max(self._widest, requests)

    def _settle(self, name: str, cost: float | None, most: float, likely: float, size: int) -> None:
        meter = self.meters[name]
        meter.in_flight = meter.in_flight - most if self._in_flight else 0
        if cost is None:
            meter.account.assumed += most
            return
        meter.account.unpriced -= not most
        meter.learn(cost, size)
        for rate in meter.rates:
            rate.correct(cost - likely)
        meter.free += not cost
        if meter.free == _FREE_CALLS and not meter.priced and name in self._held:
            self._tell(f"No call has cost any {name} yet, so calls go one at a time until one does.")

    def _note_no_cost(self, call: CallState, name: str, is_good: bool) -> None:
        meter = self.meters[name]
        if meter.account.dearest:
            return
        if is_good:
            if name in call.costless:  # a second page, so the first was not "no records"
                self._blame(name, "a good reply")
            else:
                call.gave_no_cost(name)
            return
        meter.blind += 1
        if meter.blind >= _BLIND_CALLS and self._budget and self._budget[0] == name:
            self._fault = self._fault or (
                f"The first {meter.blind} calls failed without saying how many {name} they cost, so the "
                "budget cannot be kept. See why with batchrunner errors. If they timed out, raise --timeout."
            )

    def _blame(self, name: str, where: str) -> None:
        account = self.meters[name].account
        if account.dearest:
            return
        trouble = (
            f"The meter {name} finds no number in {where}: it reads {', '.join(account.prices)}. Correct it "
            'in [meters]. A path that only some replies have is written "PATH:optional". If such replies are '
            'free, put it in a table with "@call" = 0.'
        )
        if name in self._held:
            self._fault = (
                f"{trouble} The run has stopped, because it cannot keep to a limit without that number."
            )
        else:
            self._tell(trouble)
