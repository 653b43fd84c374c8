"""JSON body templates. The template is parsed first, so a value can only ever fill its own string."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from batchrunner.macros.templates import FILE_FORMS, PAGE, Column, Constant, Scope, Template, absence
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key
from batchrunner.model.secrets import HIDDEN

Build = Callable[[Sequence[Key]], Any]

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_DEEPEST = 50
_ABSENT = object()
"""What a member or an item that is left out is built as."""


class JsonTemplate:
    """In a batch, `"{id}"` becomes an array, and an array of one item with placeholders repeats it."""

    def __init__(self, source: Any, scope: Scope, *, batched: bool) -> None:
        self._scope = scope
        self._placeholders = self._optionals = 0
        self._build, shown = self._compile(_parsed(source), "", batched, 0)
        self.shown = msgspec.json.format(msgspec.json.encode(shown, order="sorted")).decode()

    def render(self, keys: Sequence[Key]) -> bytes:
        return msgspec.json.encode(self._build(keys))

    def _compile(self, node: Any, name: str, batched: bool, depth: int) -> tuple[Build, Any]:
        before = self._optionals
        build, shown = self._node(node, name, batched, depth)
        if self._optionals == before or isinstance(node, str):
            return build, shown
        return lambda keys: _pruned(build(keys), is_root=not depth), shown

    def _node(self, node: Any, name: str, batched: bool, depth: int) -> tuple[Build, Any]:
        if depth > _DEEPEST:
            raise InputError(f"--json is nested more than {_DEEPEST} levels deep.")
        if isinstance(node, Mapping):
            return self._object(node, name, batched, depth + 1)
        if isinstance(node, list):
            before, repeats = (
                self._placeholders,
                batched and len(node) == 1 and not self._repeats_inside(node),
            )
            items = [self._compile(item, name, batched and not repeats, depth + 1) for item in node]
            shown = [label for _, label in items]
            if repeats and self._placeholders > before:
                return lambda keys: [items[0][0]([key]) for key in keys], shown
            return lambda keys: [build(keys) for build, _ in items], shown
        if isinstance(node, str):
            template = self._scope.compile(
                node, "--json", name=name, forms=[*_FORMS, "optional", *FILE_FORMS]
            )
            self._placeholders += any(type(p) is Column and p.place != PAGE for p in template.parts)
            build = json_value(template, batched and self._scope.separator is None, batched)
            if batched and build == template.joined:
                self._scope.note_joined(template)
            if depth and (is_absent := absence(template.parts)):
                self._optionals += 1
                return lambda keys: _ABSENT if is_absent(keys) else build(keys), template.shown
            return build, template.shown
        if type(node) is int and self._scope.secrets.note(name, str(node), is_header=False):
            return lambda _: node, HIDDEN
        return lambda _: node, node

    def _object(self, node: Mapping[str, Any], outer: str, batched: bool, depth: int) -> tuple[Build, Any]:
        fields, shown = [], {}
        for name, value in zip(map(str, node), node.values(), strict=True):
            label = self._scope.compile(name, "--json")
            self._placeholders += label.varies
            role = outer if self._scope.secrets.is_known(outer, is_header=False) else name
            build, shown[label.shown] = self._compile(value, role, batched, depth)
            fields.append((_text(label), build))
        return lambda keys: {name(keys): build(keys) for name, build in fields}, shown

    @staticmethod
    def _repeats_inside(node: list[Any]) -> bool:
        """`[["{id}"]]` and `[{"ids": ["{id}"]}]` repeat in their innermost array."""
        inner = node[0].values() if isinstance(node[0], Mapping) else node
        lone = (str(item[0]) for item in inner if isinstance(item, list) and len(item) == 1)
        return any("{" in text.replace("{@page", "") for text in lone)


def _pruned(built: dict[str, Any] | list[Any], *, is_root: bool) -> Any:
    """Without what is left out. If nothing remains, it is left out itself."""
    if isinstance(built, list):
        kept: Any = [item for item in built if item is not _ABSENT]
    else:
        kept = {name: item for name, item in built.items() if item is not _ABSENT}
    return kept if kept or is_root else _ABSENT


def _parsed(source: Any) -> Any:
    if not isinstance(source, str):
        return source
    try:
        return msgspec.json.Decoder(float_hook=Raw).decode(source)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'--json is not valid JSON ({error}). Put placeholders inside strings: "{{id}}" is sent as text '
            'and "{id:number}" as a number. If your shell ate the quotes, use a job file.'
        ) from None


def json_value(template: Template, lists_texts: bool, batched: bool) -> Build:
    """What a JSON string that is this template stands for."""
    match template.parts:
        case [Column(form="file" | "base64") as file] if lists_texts:
            return file.values
        case [Column(form="file" | "base64") | Constant(form="file" | "base64")]:
            return template.joined
        case [Column(place=place, form=form)] if place == PAGE:
            return lambda keys: _FORMS[form](keys[0][PAGE]) if form else keys[0][PAGE].value
        case [Column(place=place, form=form)] if form or lists_texts or not batched:
            convert = _FORMS[form]
            if batched:
                return lambda keys: [convert(key[place]) for key in keys]
            return lambda keys: convert(keys[0][place])
        case [Constant(value=value, form=form)]:
            try:
                constant = _FORMS[form](value)
            except Failure as failure:
                raise InputError(f"A param does not fit --json. {failure.message}") from None
            return lambda _: constant
    if any(not isinstance(part, str) and part.form in ("number", "json") for part in template.parts):
        raise InputError('In --json, "{name:number}" and "{name:json}" must be a whole string.')
    return _text(template)


def _text(template: Template) -> Build:
    if not template.varies:
        constant = template.joined([])
        return lambda _: constant
    return template.joined


def _number(value: str) -> Raw | None:
    if value and not _NUMBER.fullmatch(value):
        raise Failure(f"{value!r} is not a plain number, such as 870 or 1.5. Not sent.")
    return Raw(value) if value else None


def _json(value: str) -> Raw | None:
    try:
        return msgspec.json.decode(value, type=Raw) if value else None
    except (ValueError, RecursionError):
        raise Failure("The value of a {name:json} placeholder is not JSON. Not sent.") from None


_FORMS: dict[str, Callable[[str], Any]] = {"": str, "number": _number, "json": _json}
