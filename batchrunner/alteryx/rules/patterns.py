"""Matching and replacing with Alteryx's regular expressions.

A pattern runs in Polars if it means the same there, and otherwise value by value in the `regex` library.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.elementwise import in_python
from batchrunner.alteryx.rules.perl_syntax import PolarsPattern, library_pattern, polars_pattern
from batchrunner.model.errors import InputError

PATTERN_SECONDS = 10  # for one value: a pattern that backtracks without end is stopped
REPLACEMENT_PART = r"(?s)\$\{\d+\}|\$\d+|\\\d|\$[&$]|\\.|."
CASE_MARKS = (r"\U", r"\L", r"\E", r"\u", r"\l")


def group_count(pattern: str) -> int:
    return int((polars_pattern(pattern, False) or library_pattern(pattern, False)).groups)


def check_pattern(pattern: str) -> None:
    group_count(pattern)


def native_pattern(pattern: str | pl.Expr, ignore_case: bool | pl.Expr) -> PolarsPattern | None:
    if isinstance(pattern, pl.Expr) or isinstance(ignore_case, pl.Expr):
        return None
    return polars_pattern(pattern, bool(ignore_case))


def search_each(
    search: Callable[..., Any],
    dtype: Any,
    text: pl.Expr,
    pattern: str | pl.Expr,
    ignore_case: bool | pl.Expr,
    replacement: str | pl.Expr = "",
) -> pl.Expr:
    """`search(compiled pattern, text, replacement)` for each text that is not null."""

    def of_value(value: str, source: Any = pattern, fold: Any = ignore_case, new: Any = replacement) -> Any:
        try:
            return search(library_pattern(source, bool(fold)), value, new)
        except TimeoutError:
            problem = f"a regular expression took more than {PATTERN_SECONDS} seconds on one value"
            raise InputError(f"{problem}. Rewrite it without a repeat inside a repeat.") from None

    settings = (pattern, ""), (ignore_case, False), (replacement, "")
    if not any(isinstance(each, pl.Expr) for each, _ in settings):
        return in_python(of_value, dtype, text.cast(pl.String))
    given = (each.fill_null(blank) if isinstance(each, pl.Expr) else pl.lit(each) for each, blank in settings)
    return in_python(of_value, dtype, text.cast(pl.String), *given)


@lru_cache(maxsize=1024)
def replacement_parts(replacement: str) -> list[str | int]:
    """Characters, group numbers, and the marks that change case."""
    parts: list[str | int] = []
    for part in re.findall(REPLACEMENT_PART, replacement):
        if part[1:] and part != r"\&" and (digits := part.strip("$\\{}").replace("&", "0")).isdecimal():
            parts.append(int(digits))
        elif part in CASE_MARKS:
            parts.append(part)
        else:
            parts.append({r"\n": "\n", r"\t": "\t", r"\r": "\r"}.get(part, part[-1]))
    return parts


def expand_replacement(found: Any, replacement: str) -> str:
    result, lasting, once = "", r"\E", ""
    for part in replacement_parts(replacement):
        if part in (r"\U", r"\L", r"\E"):
            lasting = str(part)
        elif part in (r"\u", r"\l"):
            once = str(part)
        elif text := part if isinstance(part, str) else found[part] if part <= found.re.groups else "":
            text = text.upper() if lasting == r"\U" else text.lower() if lasting == r"\L" else text
            first = text[0].upper() if once == r"\u" else text[0].lower() if once else text[0]
            result, once = result + first + text[1:], ""
    return result


def regex_match(text: pl.Expr, pattern: str | pl.Expr, ignore_case: bool | pl.Expr = True) -> pl.Expr:
    """Whether the pattern covers the whole text. It does not cover null."""
    if native := native_pattern(pattern, ignore_case):
        return text.str.contains(rf"\A(?:{native.source})\z").fill_null(False)

    def covers(compiled: Any, value: str, _: str) -> bool:
        return compiled.fullmatch(value, timeout=PATTERN_SECONDS) is not None

    return search_each(covers, pl.Boolean, text, pattern, ignore_case).fill_null(False)


def regex_replace(
    text: pl.Expr,
    pattern: str | pl.Expr,
    replacement: str | pl.Expr,
    ignore_case: bool | pl.Expr = True,
    keep_unmatched: bool = True,
) -> pl.Expr:
    """Replace every match. `$1` in the replacement is the first marked group."""
    if (native := native_pattern(pattern, ignore_case)) and isinstance(replacement, str) and keep_unmatched:
        parts = replacement_parts(replacement)
        # Perl finds empty matches that Polars passes over. That shows only in added text.
        adds_nothing = native.prefers_longest and all(isinstance(part, int) for part in parts)
        if (adds_nothing or not native.can_be_empty) and not any(part in CASE_MARKS for part in parts):
            new = (f"${{{part}}}" if isinstance(part, int) else part.replace("$", "$$") for part in parts)
            return text.str.replace_all(native.source, "".join(new))

    def replace(compiled: Any, value: str, new: str) -> Any:
        if not keep_unmatched:
            matches = compiled.finditer(value, timeout=PATTERN_SECONDS)
            return "".join(expand_replacement(found, new) for found in matches)
        if "$" in new or "\\" in new:
            return compiled.sub(lambda found: expand_replacement(found, new), value, timeout=PATTERN_SECONDS)
        return compiled.sub(new, value, timeout=PATTERN_SECONDS)

    return search_each(replace, pl.String, text, pattern, ignore_case, replacement)


def regex_count(text: pl.Expr, pattern: str | pl.Expr, ignore_case: bool | pl.Expr = True) -> pl.Expr:
    """The number of matches. Null has none."""
    if (native := native_pattern(pattern, ignore_case)) and not native.can_be_empty:
        return text.str.count_matches(native.source).cast(pl.Int64).fill_null(0)

    def count(compiled: Any, value: str, _: str) -> int:
        return len(compiled.findall(value, timeout=PATTERN_SECONDS))

    return search_each(count, pl.Int64, text, pattern, ignore_case).fill_null(0)
