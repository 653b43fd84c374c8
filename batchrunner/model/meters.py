"""What a job's calls use up: its meters as the user declares them, and what each has counted."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from batchrunner.model.errors import InputError
from batchrunner.model.units import CALLS, METER_NAME, amount

Prices = dict[str, float]
"""By path. A meter's amount is the sum of each path's number times its price."""


def declared(meters: Mapping[str, Any]) -> dict[str, Prices]:
    """The table `[meters]`, checked."""
    found = {}
    for name, given in meters.items():
        if name == CALLS or not METER_NAME.fullmatch(str(name)):
            raise InputError(f"A meter cannot be named {name!r}. Use one word, such as tokens or usd.")
        found[name] = dict(_flat({given: 1} if isinstance(given, str) else given, ""))
        prices = found[name].values()
        are_numbers = all(type(price) in (int, float) and math.isfinite(price) for price in prices)
        if "" in found[name] or not (are_numbers and any(price > 0 for price in prices)):
            raise InputError(
                f'The meter {name} must be a path, such as "usage.total_tokens", or a table of paths and '
                'prices, such as { "usage.prompt_tokens" = 0.15e-6 }.'
            )
    return found


def _flat(table: Any, path: str) -> Iterator[tuple[str, Any]]:
    """TOML reads a path without quotes as tables within tables."""
    if isinstance(table, Mapping):
        for step, value in table.items():
            yield from _flat(value, f"{path}.{step}" if path else str(step))
    else:
        yield path, table


class Account(msgspec.Struct):
    """One meter, over all runs."""

    prices: Prices = {}
    spent: float = 0
    """As the replies say."""
    assumed: float = 0
    """For calls that never said what they cost, or have yet to."""
    unpriced: int = 0
    """Such calls from before any cost was known."""
    dearest: float = 0
    cheapest: float = 0
    """Of the calls that cost anything at these prices."""

    @property
    def unconfirmed(self) -> float:
        return self.assumed + self.unpriced * self.dearest


class Spending(msgspec.Struct):
    """As the checkpoint keeps it."""

    calls: int = 0
    accounts: dict[str, Account] = {}
    follow_ups: int = 0
    """Of the calls, those within another's try: after a redirect, or with a new token."""
    widest: int = 1
    """The most calls in one try, in the latest run."""

    @classmethod
    def of(cls, stored: Any) -> "Spending":
        return msgspec.convert(stored or {}, cls)

    @property
    def totals(self) -> dict[str, float]:
        return {CALLS: self.calls} | {name: round(each.spent, 12) for name, each in self.accounts.items()}

    @property
    def unconfirmed(self) -> dict[str, float]:
        return {name: round(each.unconfirmed, 12) for name, each in self.accounts.items() if each.unconfirmed}


def listed(amounts: Mapping[str, float]) -> str:
    return ", ".join(amount(number, name) for name, number in amounts.items())


def in_all(totals: Mapping[str, float], unconfirmed: Mapping[str, float]) -> str:
    more = f", and perhaps {listed(unconfirmed)} for calls that gave no cost" if unconfirmed else ""
    return f"The job has used {listed(totals)}{more}."
