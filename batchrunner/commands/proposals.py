"""Settings that a trial's replies suggest. They are guesses, so each has its reason, and none is applied."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from batchrunner.commands.trial_replies import TriedKey
from batchrunner.macros.documents import excerpt, is_named
from batchrunner.macros.signs.errors import (
    is_a_verdict,
    is_about_the_call,
    reported_error,
    says_nothing_found,
)
from batchrunner.macros.signs.fields import OF_RECORDS, lists_in
from batchrunner.model.job import MacroSettings
from batchrunner.model.units import counted
from batchrunner.tables import iso
from batchrunner.tables.records import records_in
from batchrunner.tables.replies import MISSING, survives

_NO_RECORDS = r"errors?|warnings?|notices?|facets?|links?"
_FRACTION = r"^-?(0|[1-9]\d*)(\.\d+)?$"
_COORDINATE = r"lat|lon|lng|long|latitude|longitude|x|y|easting|northing"
_QUANTITY = (
    r"price|amount|total|cost|balance|fee|tax|rate|score|confidence|relevance|importance|percent(age)?"
    r"|distance|duration|weight|height|width|length|area|volume|temp(erature)?|elevation|altitude"
)
_MATCHES = r".*(results|matches|candidates|predictions|suggestions)|resources"
_GONE = (404, 410)


class Proposal(NamedTuple):
    setting: str
    value: Any
    reason: str


def _answers(replies: Sequence[TriedKey]) -> list[TriedKey]:
    return [each for each in replies if each.body is not None and (each.status or 0) < 300]


def record_paths(replies: Sequence[TriedKey]) -> list[str]:
    """Every list that could be the records, with a `*` for those inside another. `@` is a bare list."""

    def walk(value: Any, path: str) -> Iterator[str]:
        for inner, items in lists_in(value, path):
            yield inner or "@"
            for item in items[:20] if inner.count("*") < 2 else ():
                yield from walk(item, f"{inner}.*".lstrip(".")) if type(item) is dict else ()

    return list(dict.fromkeys(path for each in _answers(replies) for path in walk(each.body, "")))


def for_records(settings: MacroSettings, replies: Sequence[TriedKey]) -> Iterator[Proposal]:
    answers = _answers(replies)
    if settings.records and any(records_in(each.body, settings.records) is not MISSING for each in answers):
        return
    sizes: dict[str, int] = {}
    for each in answers:
        for path, items in _candidates(each.body):
            name = path.rpartition(".")[2]
            is_usual = name in OF_RECORDS or is_named(name, _MATCHES) or ".*." in path
            is_usual |= bool(each.more and each.more.records == path)
            is_table = items and all(type(item) is dict for item in items)
            # A person's `phones` are a list too, but a small part of the reply.
            is_bulk = is_table and (each.more or 2 * _size(items) > _size(each.body))
            if (
                path
                and not is_named(name, _NO_RECORDS)
                and (is_bulk or (is_usual and (is_table or not items)))
            ):
                sizes[path] = sizes.get(path, 0) + _size(items) * (10 if is_usual else 1)
    if not sizes:
        if settings.records and answers and all(type(each.body) is list for each in answers):
            yield Proposal("records", None, f"The reply is itself the list, and has no {settings.records}.")
        return
    path = max(sizes, key=lambda each: sizes[each])
    lengths = [len(found) for each in answers if type(found := records_in(each.body, path)) is list]
    spread = "up to " * (min(lengths) < max(lengths)) + counted(max(lengths), "record")
    wrong = f"No reply has {settings.records}. " if settings.records else ""
    why = f"{wrong}The reply has {spread} under {path}. Each record becomes a row."
    if rest := _left_out(answers, [path.partition(".*")[0], *settings.parents]):
        why += f" These fields are left out, unless you add them to parents: {excerpt(', '.join(rest), 200)}."
    yield Proposal("records", path, why)


def _candidates(body: Any) -> Iterator[tuple[str, Any]]:
    """A reply's lists. One whose only item wraps the matches, as `resourceSets` does, gives way to those."""
    for path, items in lists_in(body, ""):
        wrapper = items[0] if type(items) is list and len(items) == 1 and type(items[0]) is dict else {}
        is_a_record = any(is_named(name, "id|name|title") for name in wrapper)
        inner = [
            (f"{path}.*.{name}", value)
            for name, value in wrapper.items()
            if path and not is_a_record and type(value) is list and is_named(name, f"{_MATCHES}|locations")
        ]
        yield from inner or [(path, items)]


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The values outside any list, and the lists themselves, by dotted path."""
    if type(value) is not dict:
        yield path, value
        return
    for name, item in value.items():
        yield from _fields(item, f"{path}.{name}" if path else name)


def _left_out(answers: Sequence[TriedKey], kept: Sequence[str]) -> list[str]:
    """Lists come first: they may be records too."""
    is_list: dict[str, bool] = {}
    for path, value in (field for each in answers if each.reply for field in _fields(each.body)):
        if path and value not in (None, "", []) and not any(f"{path}.".startswith(f"{k}.") for k in kept):
            is_list[path] = is_list.get(path, False) or type(value) is list
    return sorted(is_list, key=lambda path: not is_list[path])


def _size(value: Any) -> int:
    return len(json.dumps(value))


def for_tests(settings: MacroSettings, replies: Sequence[TriedKey]) -> Iterator[Proposal]:
    """`empty_if` and `fail_if`, by what sets some replies apart. If all fail, the request is at fault."""
    good = [each for each in replies if each.reply and not each.reply.empty]
    odd = [each for each in replies if good and each not in good and each.body is not None]
    empty: dict[str, str] = {}
    failing: dict[str, str] = {}
    unexplained: list[TriedKey] = []
    for each in odd:
        if each.reply and each.reply.dismissed:
            continue
        if (each.status or 0) >= 300:
            if each.status in _GONE:
                empty[f"status() == `{each.status}`"] = f"the status {each.status}"
            continue
        marks = list(_marks(each.body, [other.body for other in good]))
        if nothing := [mark for mark in marks if says_nothing_found(str(mark[1]))]:
            empty |= [_test(*nothing[0], good)] if each.state == "failed" else []
        elif any(is_about_the_call(str(value)) for _, value in marks):
            unexplained.append(each)  # a limit or a bad API key is no fault of this key's
        elif verdicts := [mark for mark in marks if is_a_verdict(mark[0][-1])]:
            failing |= [_test(*verdicts[0], good)]
        elif type(each.body) is dict and (field := reported_error(each.body, has_records=None)):
            failing[_spelt([field])] = f"the field {field}"
        else:
            unexplained.append(each)

    if empty:
        why = f"A reply with {' or '.join(empty.values())} seems to mean that nothing was found."
        yield Proposal("empty_if", _any_of(settings.empty_if, empty), f"{why} Its row is kept, with blanks.")
    if failing := {test: words for test, words in failing.items() if test not in str(settings.fail_if)}:
        why = f"A reply with {' or '.join(failing.values())} came as a success, but seems to be an error."
        yield Proposal("fail_if", _any_of(settings.fail_if, failing), f"{why} Its key goes to the error log.")
    # The setting covers them all. One that says more may be an error, or hold its records elsewhere.
    lacking = [each for each in unexplained if records_in(each.body, settings.records) is MISSING]
    if lacking and not settings.records_optional and not any(_says_more(each, good) for each in lacking):
        why = (
            f"Some replies have no {settings.records}, and report no error. They count as having no records."
        )
        yield Proposal("records_optional", True, why)


def _says_more(odd: TriedKey, good: Sequence[TriedKey]) -> bool:
    """Whether it has a message of its own, or a text or a list where no good reply has one."""
    bodies = [each.body for each in good]
    usual = {path for body in bodies for path, value in _fields(body) if value}
    filled = {path for path, value in _fields(odd.body) if value and type(value) in (str, list)}
    return bool(filled - usual) or any(_marks(odd.body, bodies))


def _marks(body: Any, good: list[Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The fields, outside any list, with a value that no good reply has there."""
    for name, value in body.items() if type(body) is dict else ():
        others = [each.get(name) for each in good if type(each) is dict]
        if type(value) is dict and len(path) < 2:
            yield from _marks(value, others, (*path, name))
        elif type(value) in (str, int, bool) and value not in (*others, "") and _tells_how_it_went(name):
            yield (*path, name), value


def _tells_how_it_went(name: str) -> bool:
    return is_a_verdict(name) or is_named(name, r".*(error|message|msg|reason|detail).*")


def _test(path: Sequence[str], value: Any, good: Sequence[TriedKey]) -> tuple[str, str]:
    """JMESPath that is true of this value, and the same in words."""
    shown = f"{'.'.join(path)} = {excerpt(json.dumps(value, ensure_ascii=False), 80)}"
    # A message may name the key, so only its own words are matched, unless a good reply has them too.
    words = says_nothing_found(value) if type(value) is str else None
    others = (str(dict(_fields(each.body)).get(".".join(path))) for each in good)
    if words and " " in value.replace(words, "", 1) and not any(words in other for other in others):
        return f"contains({_spelt(path)}, {_literal(words)})", shown
    return f"{_spelt(path)} == {_literal(value)}", shown


def _spelt(path: Sequence[str]) -> str:
    return ".".join(
        name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else json.dumps(name) for name in path
    )


def _literal(value: Any) -> str:
    if type(value) is str and value.isprintable() and not re.search(r"['\\]", value):
        return f"'{value}'"
    return "`" + json.dumps(value).replace("`", "\\u0060") + "`"


def _any_of(given: Any, tests: Collection[str]) -> str | int:
    """The user's own test or any of these. Statuses alone are spelt as such."""
    own = [] if given is None else [str(given)]
    if own and re.fullmatch(r"[\d\s,\[\]]+", own[0]):
        own = [f"status() == `{status}`" for status in re.findall(r"\d+", own[0])]
    found = [re.fullmatch(r"status\(\) == `(\d+)`", each) for each in [*own, *tests]]
    if all(found):
        statuses = [each[1] for each in found if each]
        return int(statuses[0]) if len(statuses) == 1 else ",".join(statuses)
    return " || ".join([*own, *tests])


def for_types(table: pl.DataFrame, declared: dict[str, Any], own: Collection[str]) -> Iterator[Proposal]:
    """For the columns that came as text. The user's `own` columns stay as they were typed."""
    found: dict[str, str] = {}
    reasons = []
    for column in table.select(pl.col(pl.String)):
        texts = column.filter(column.str.strip_chars() != "")
        if column.name not in (*declared, *own) and len(texts) and (kind := _type_of(texts)):
            found[column.name] = kind
            reasons.append(f"{column.name} is {excerpt(texts[0], 40)!r}")
    if found:
        why = f"These came as text, but every reply has a number or a date there: {', '.join(reasons)}."
        yield Proposal("types", declared | found, why)


def _type_of(texts: pl.Series) -> str | None:
    """Only a quantity becomes a number: in a version or a code, 1.10 is not 1.1, and may come later."""
    if texts.to_frame().select(iso.local_datetime(pl.first()).is_not_null().all()).item():
        return "date" if (texts.str.len_chars() == len("2000-01-01")).all() else "datetime"
    are_numbers = texts.str.contains(_FRACTION).all() and texts.str.contains(".", literal=True).any()
    noun = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", texts.name)[-1]
    # A coordinate is padded to a fixed width. Other zeros at the end, as in a price, may be wanted.
    is_a_quantity = is_named(noun, _COORDINATE) or (
        is_named(noun, _QUANTITY) and not texts.str.contains(r"\.\d+0$").any()
    )
    return "float" if are_numbers and is_a_quantity and all(map(survives, texts.head(1000))) else None
