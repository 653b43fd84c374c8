"""Excel number formats that make an id of a number, such as 00000, (000) 000-0000 and "ID"000."""

import re
from decimal import Decimal
from functools import cache
from operator import add, eq, ge, gt, le, lt, ne

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|General|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(\d+)]")
_TESTS = {"<=": le, ">=": ge, "<>": ne, "<": lt, ">": gt, "=": eq}
_DIGITS = ("0", "#")
_OF_QUANTITIES = re.compile(r"[,%?@$£€¥dehmsy]|\[\$[^-].*|\\[$£€¥%]|\".*[$£€¥%].*", re.IGNORECASE)

Layout = tuple[list[str], int, str]
"""The text before each digit and after the last, the least number of digits, and the decimal places."""


def is_for_ids(code: str) -> bool:
    return any(layout for _, layout in _sections(code))


def shown_id(number: float, code: str) -> str | None:
    """The number as Excel shows it, or None if the format is for quantities, or would round it."""
    layout = next(
        (layout for test, layout in _sections(code) if not test or _TESTS[test[1]](number, int(test[2]))),
        None,
    )
    if layout is None or not 0 <= number < 1e15:
        return None
    texts, least, places = layout
    whole, _, fraction = format(Decimal(f"{number:.15g}"), "f").partition(".")
    if len(fraction) > len(places):
        return None
    digits, count = whole.zfill(least), len(texts) - 1
    # Digits fill the places from the right, and the first place takes all that are left.
    spare = max(len(digits) - count, 0)
    filled = [""] * (count - len(digits)) + [digits[: spare + 1], *digits[spare + 1 :]]
    decimals = "." + fraction.ljust(len(places), "0") if places else ""
    return ("".join(map(add, texts, filled)) + decimals + texts[-1]).strip()


@cache
def _sections(code: str) -> list[tuple[re.Match[str] | None, Layout | None]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append("0" if token.lower() == "general" else token)
    found = [(next(filter(None, map(_CONDITION.fullmatch, each)), None), _layout(each)) for each in sections]
    return found if found[0][0] else found[:1]  # without conditions, the others are for negatives and text


def _layout(tokens: list[str]) -> Layout | None:
    if any(map(_OF_QUANTITIES.fullmatch, tokens)):
        return None
    places = ""
    if "." in tokens:
        point = tokens.index(".")
        tokens, places = tokens[:point], "".join(tokens[point + 1 :])
        if places.strip("0"):
            return None
    texts, digits = [""], ""
    for token in tokens:
        if token in _DIGITS:
            texts.append("")
            digits += token
        elif token[0] not in "[_*":  # colours and padding
            texts[-1] += token[1:] if token[0] == "\\" else token.strip('"')
    least = len(digits.lstrip("#"))
    # 0" kg", "EUR "0 and #\ ##0 only dress a quantity.
    has_prefix = bool(re.search(r"[^\W\d]\S*$|#$", texts[0]))
    has_groups = any(texts[1:-1]) and not re.fullmatch("#{3,}0", digits)
    is_id = least > 1 or (not places and (has_prefix or has_groups))
    return (texts, least, places) if digits and is_id else None
