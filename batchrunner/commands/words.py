"""Figures and foreign text, made fit to show."""

import re
import time
from datetime import datetime

from batchrunner.model.units import span


def printable(text: str, *, keep: str = "") -> str:
    """The text with whatever a terminal would obey, or a reader would miss, spelt out as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def on_one_line(message: str) -> str:
    return printable(re.sub(r"\s*\n\s*", " ", message))


def figure(number: float) -> str:
    """With decimals only where they matter."""
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{1000 * part // whole / 10:g}%" if whole else "100%"


def ago(moment: float) -> str:
    return f"{span(max(0, time.time() - moment))} ago"


def clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment).astimezone().isoformat("T", "seconds")
