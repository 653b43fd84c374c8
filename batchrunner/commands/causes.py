"""Errors grouped by cause, and the whole story of one key."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any
from urllib.parse import quote

from batchrunner.commands.keys import Keys, shown
from batchrunner.commands.locate import FoundStep
from batchrunner.commands.words import clock, iso, on_one_line, printable
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, quoted_key
from checkpoints import CUT_OFF, is_running, reading

_EXAMPLES = 5
_REMEMBERED = 10_000
_HEX_ID = re.compile(rb"[0-9a-f][0-9a-f-]{7,}")
_BLANK = "…"
# What may differ within a cause: the key, once blanked, and any word with a digit (a time, a request id).
_VARIABLE = re.compile(rf"((?<![\w{_BLANK}-])[\w-]*?[\d{_BLANK}][\w{_BLANK}-]*(?:[.,:]\d+)*)")


@dataclass
class Cause:
    state: str
    status: int | None
    count: int = 0
    examples: list[tuple[dict[str, str], str]] = field(default_factory=list)
    """The first few keys, each with its own message."""

    @property
    def message(self) -> str:
        """What the examples' messages share."""
        if len({message for _, message in self.examples}) == 1:
            return self.examples[0][1]
        split = [_VARIABLE.split(_without_key(message, key.values())) for key, message in self.examples]
        alike = [parts for parts in split if len(parts) == len(split[0])]
        return "".join(each[0] if len(set(each)) == 1 else _BLANK for each in zip(*alike, strict=True))

    @property
    def keys(self) -> list[str]:
        return [shown(key) for key, _ in self.examples]

    def as_json(self) -> dict[str, Any]:
        examples = [{"key": key, "error": message} for key, message in self.examples]
        return {**vars(self), "error": self.message, "examples": examples}


def causes_of(step: FoundStep) -> list[Cause]:
    """The causes of the keys that are failed or in doubt now, the commonest first."""
    causes: dict[object, Cause] = {}
    # Most messages repeat an earlier one but for digits and hexadecimal ids, which is far cheaper to see.
    familiar: dict[object, Cause] = {}
    with step.open() as log:
        keys = Keys(log)
        for key, state, status, error in reading.troubles(log, running=is_running(log.path)):
            glance = state, status, _HEX_ID.sub(b"", error).translate(None, b"0123456789")
            if (cause := familiar.get(glance)) is None:
                pattern = _VARIABLE.sub(_BLANK, _without_key(error.decode(), json.loads(key).values()))
                cause = causes.setdefault((state, status, pattern), Cause(state, status))
                if len(familiar) < _REMEMBERED:
                    familiar[glance] = cause
            cause.count += 1
            if cause.count <= _EXAMPLES:
                cause.examples.append((keys.by_column(key), error.decode() or CUT_OFF))
    return sorted(causes.values(), key=lambda cause: -cause.count)


def _without_key(message: str, texts: Iterable[str]) -> str:
    """The message with a blank wherever the key stands as a word: plain, or spelt for a URL or for JSON."""
    for text in sorted(filter(str.strip, texts), key=len, reverse=True):
        is_plain = text.isascii() and text.isalnum()
        for spelling in [text] if is_plain else [text, quote(text, safe=""), json.dumps(text)[1:-1]]:
            message, *rest = message.split(spelling)
            for after in rest:
                in_word = message[-1:].isalnum() or after[:1].isalnum()
                message += (spelling if in_word else _BLANK) + after
    return message


def cause_lines(step: FoundStep, causes: Sequence[Cause], most: int | None) -> Iterator[str]:
    if not causes:
        yield f"{step.name}: no key is failed or in doubt."
        return
    total = sum(cause.count for cause in causes)
    yield f"{step.name}: {counted(total, 'key')} not done, from {counted(len(causes), 'cause')}"
    width = len(f"{causes[0].count:,}") + 2
    for cause in causes[:most]:
        keys, more = cause.keys, cause.count - len(cause.examples)
        yield ""
        yield f"{cause.count:>{width},} {cause.state.replace('_', ' '):8}  {on_one_line(cause.message)}"
        yield f"{'':{width + 11}}{'; '.join(keys)}" + (f" and {more:,} more" if more else "")
    yield ""
    if rest := causes[most or len(causes) :]:
        keys_left = counted(sum(cause.count for cause in rest), "key")
        yield f"{keys_left} had {counted(len(rest), 'other cause')}. Add --all to see them."
    yield f"For one key in full: batchrunner errors {step.arguments} --key {quoted_key(causes[0].keys[0])}"
    if any(cause.state == "in_doubt" for cause in causes):
        yield (
            "A call in doubt may have taken effect. Check, and to send it again: "
            f"batchrunner reset {step.arguments} --state in_doubt"
        )


def stories_of(steps: Sequence[FoundStep], typed: object) -> list[dict[str, Any]]:
    """A key's state and every error that it has had, in each step that knows it."""
    stories, refusals = [], []
    for step in steps:
        with step.open() as log:
            keys = Keys(log)
            try:
                row = keys.find(typed, running=is_running(log.path))
            except InputError as refusal:
                refusals.append(refusal)
                continue
            stories.append(
                {
                    "step": step.name,
                    "key": keys.by_column(row["key"]),
                    **{name: row[name] for name in ("state", "status", "attempts")},
                    "error": row["error"] or (CUT_OFF if row["state"] == "in_doubt" else None),
                    "sent": bool(row["sent"]),
                    "listed": bool(row["listed"]),
                    "done_at": row["done_at"],
                    "history": [
                        {"run": each["run_id"]}
                        | {name: each[name] for name in ("at", "status", "attempts", "error", "detail")}
                        for each in reading.errors_of(log, row["id"])
                    ],
                }
            )
    if not stories:
        raise refusals[0]
    return stories


def errors_as_json(steps: Sequence[FoundStep], key: object) -> list[dict[str, Any]]:
    if key is not None:
        return [_story_as_json(story) for story in stories_of(steps, key)]
    return [{"step": step.name, **cause.as_json()} for step in steps for cause in causes_of(step)]


def _story_as_json(story: dict[str, Any]) -> dict[str, Any]:
    history = [each | {"at": iso(each["at"])} for each in story["history"]]
    return story | {"done_at": iso(story["done_at"]), "history": history}


def story_lines(story: dict[str, Any]) -> Iterator[str]:
    yield f"{story['step']}: the key {shown(story['key'])} is {story['state'].replace('_', ' ')}."
    history = story["history"]
    if story["error"] and story["error"] not in [each["error"] for each in history[-1:]]:
        yield printable(story["error"])
    if story["done_at"]:
        yield f"Its reply was fetched at {clock(story['done_at'])}."
    if story["sent"]:
        yield "Its call is unsafe to repeat, so only batchrunner reset sends it again."
    if not story["listed"]:
        yield "It is no longer in the key table."
    last_detail = None
    for each in history:
        run = f", run {each['run']}" if each["run"] else ""
        yield f"\n{clock(each['at'])}{run}, {counted(each['attempts'], 'attempt')}"
        yield f"  {printable(each['error'])}"
        if each["detail"] and each["detail"] != last_detail:
            detail = each["detail"].replace("\r\n", "\n").rstrip()
            yield indent(printable(detail, keep="\n\t"), "    ")
        last_detail = each["detail"]
