"""What a Digdag workflow, and the files that it calls, would do with a row's params."""

import io
import posixpath
import re
import tarfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

_EXPRESSION = re.compile(r"\$\{.*\}", re.DOTALL)
_OF_THE_ATTEMPT = re.compile(r"\$\{[^}]*\b(attempt_id|retry_attempt_name)\b")
_LARGEST_FILE = 2**20


class Override(NamedTuple):
    by: str
    """`_export`, or an operator that sets a variable."""
    param: str
    file: str
    called_as: str | None


class Require(NamedTuple):
    """A `require>` that starts nothing if its session has run the workflow already."""

    workflow: str
    names_its_session: bool


class Survey:
    """Follows `call>` and `require>` from one workflow through `files`, named without their .dig."""

    def __init__(
        self, files: Mapping[str, Any], workflow: str, params: Collection[str], shared: Collection[str]
    ) -> None:
        self.overrides: list[Override] = []
        self.requires: list[Require] = []
        self.unread: list[str] = []
        """Calls that none of the files answers."""
        self.has_computed_calls = False
        self._files, self._shared = files, {name.removesuffix(".dig") for name in shared}
        self._seen: set[tuple[str, frozenset[str]]] = set()
        self._visit(workflow, frozenset(params), None)

    def _visit(self, file: str, params: frozenset[str], called_as: str | None) -> None:
        if (file, params) in self._seen:
            return
        self._seen.add((file, params))
        for task in _tasks(self._files[file]):
            for by, names in _variables(task).items():
                self.overrides += [Override(by, name, file, called_as) for name in names if name in params]
            if (name := self._target(task, "call")) is not None:
                self.has_computed_calls |= "${" in name
                if not (found := self._matching(posixpath.join(posixpath.dirname(file), name))):
                    self.unread.append(name)
                for each in found:
                    self._visit(each, params, name)
            if (name := self._target(task, "require")) is not None:
                if not _OF_THE_ATTEMPT.search(str(task.get("retry_attempt_name"))):
                    self.requires.append(Require(name, "session_time" in task))
                passed = [param for param, value in _object(task.get("params")).items() if "${" in str(value)]
                for each in self._matching(name) if {"project_id", "project_name"}.isdisjoint(task) else ():
                    self._visit(each, frozenset(passed), name)

    def _target(self, task: dict[str, Any], operator: str) -> str | None:
        name = _command(task, operator)
        return None if name is None or str(name).removesuffix(".dig") in self._shared else str(name)

    def _matching(self, name: str) -> list[str]:
        """An expression in a name may stand for anything."""
        pattern = posixpath.normpath(_EXPRESSION.sub("*", name)).removesuffix(".dig").replace("[", "[[]")
        return [file for file in self._files if fnmatchcase(file, pattern)]


def _tasks(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
        config = [value for name, value in config.items() if name not in ("_export", "params")]
    for item in config if isinstance(config, list) else ():
        yield from _tasks(item)


def _command(task: dict[str, Any], operator: str) -> Any:
    return task.get("_command") if task.get("_type") == operator else task.get(f"{operator}>")


def _variables(task: dict[str, Any]) -> dict[str, Collection[str]]:
    """Those that the task sets for itself and all below it, by what sets them."""
    return {
        "_export": _object(task.get("_export")),
        "for_each>": _object(_command(task, "for_each")),
        "loop>": () if _command(task, "loop") is None else ["i"],
        "for_range>": () if _command(task, "for_range") is None else ["range"],
    }


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def merged(earlier: Any, later: Any) -> Any:
    """As Digdag merges: objects field by field, and any other value in place of the earlier one."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {name: merged(earlier.get(name), value) for name, value in later.items()}


def files_in(archive: bytes) -> dict[str, Any]:
    """The .dig files in a project's archive that can be read. The API lists none from a subfolder."""
    import yaml

    texts, files = {}, {}
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isfile() and member.size < _LARGEST_FILE and (file := tar.extractfile(member)):
                texts[posixpath.normpath(member.name)] = file.read()

    def load(path: str) -> Any:
        return build(yaml.compose(texts[posixpath.normpath(path)], yaml.BaseLoader), posixpath.dirname(path))

    def build(node: Any, folder: str) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [build(item, folder) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return node and node.value
        built: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == "!include":
                built = merged(built, _object(load(posixpath.join(folder, value.value))))
            else:
                item = build(value, folder)
                built = merged(built, item if key.value == "<<" and type(item) is dict else {key.value: item})
        return built

    for path in texts:
        if path.endswith(".dig"):
            with suppress(yaml.YAMLError, KeyError, TypeError, RecursionError):
                files[path.removesuffix(".dig")] = load(path)
    return files
