"""Following a function to all the code, constants and variables that it can reach."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import os
import re
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from batchrunner.macros.function import code, libraries
from batchrunner.macros.function.code import Source, Step
from batchrunner.macros.function.credentials import Credentials, literals
from batchrunner.macros.function.values import Values, fits_a_label

_READS_ENVIRONMENT = {"environ", "environb", "getenv", "expandvars"}
_LOADS_ANY_FILE = {"import_module", "__import__", "spec_from_file_location", "run_path", "exec"}
_DESCRIBE_A_CLASS = {"__pydantic_fields__", "__tablename__"}


class Reach(Values):
    def __init__(self, function: Callable[..., Any], found: Credentials, *, with_tables: bool = True) -> None:
        super().__init__(function, found, with_tables=with_tables)
        self._function = function
        self._due: deque[Callable[[], None]] = deque()
        self._followed: dict[object, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._constants: set[tuple[str, int]] = set()
        self._sources: dict[str, Source] = {}

    def follow(self) -> None:
        self.add("macro", "", self._function, getattr(self._function, "__self__", self._function))
        self.finish()
        if not self._names.isdisjoint(_LOADS_ANY_FILE):
            self._add_files()
        if not self._names.isdisjoint({"parse_args", "parse_known_args"}):
            self.add("command line", "", sys.argv[1:], sys)
        if not self._names.isdisjoint(_READS_ENVIRONMENT):
            self._add_variables()

    def finish(self) -> None:
        while self._due:
            self._due.popleft()()

    def _where(self, module: Mapping[str, Any]) -> str:
        name = str(module.get("__name__"))
        if module is self._home or not module.get("__file__") or name == self._home.get("__name__"):
            return ""
        return f"{name.replace('.', '/')}{'/__init__' * ('__path__' in module)}.py: "

    def _follow(self, value: ModuleType | type | FunctionType) -> str:
        if value not in self._followed:
            if isinstance(value, ModuleType):
                label = f"module {value.__name__}"
                self._due.append(functools.partial(self._add_globals, vars(value)))
            elif isinstance(value, type):
                label = f"{self._where(libraries.globals_of(value.__module__))}class {value.__name__}"
                self._due.append(functools.partial(self._add_class, label, value))
            else:
                name = value.__code__.co_qualname.rpartition("<locals>.")[2]
                label = f"{self._where(value.__globals__)}function {name}"
                self._due.append(functools.partial(self._add_function, label, value))
            self._namesakes[label] += 1
            self._followed[value] = f"{label} {self._namesakes[label]}"
        return self._followed[value]

    def _add_function(self, label: str, function: FunctionType) -> None:
        module, compiled = function.__globals__, function.__code__
        self._found.note_names(module)
        names = {name for each in code.nested(compiled) for name in each.co_names}
        self._names |= names
        texts = [self._code(label, function)]

        closure = libraries.closure_of(function)
        for name, path in code.reads(compiled):
            if name in closure:
                texts.append(self._read(module, name, closure[name], path, function))
            elif name in module:
                texts.append(self._read(module, name, module[name], path, module))
        for imported, taken in code.imports(compiled):
            texts += self._import(imported, taken, function)
        self._begin(label, function)
        positional = compiled.co_varnames[: compiled.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for name, value in {**defaults, **(function.__kwdefaults__ or {}), **vars(function)}.items():
            texts.append(self._part("value", name, value))
        if names & {"globals", "eval"} or names >= {"sys", "modules"}:
            self._add_globals(module)
        self._begin(label, function)
        self._put(label, repr(texts))

    def _code(self, label: str, function: FunctionType) -> str:
        """The source is the same in every version of Python, and says which literals are credentials."""
        tree = self._source(function.__code__.co_filename).definition(function.__code__)
        self._begin(label, function)
        if tree is not None:
            return self._unparse(tree)
        steps = list(code.instructions(function.__code__))
        texts = [text for _, value in steps for text in (value if type(value) is tuple else [value])]
        if any(type(text) is str and self._found.may_name_one(text) for text in texts):
            for operation, value in steps:  # it names a credential, and any literal may be that one
                if operation == "LOAD_CONST" and type(value) is str:
                    self._found.secrets.suspect(value)
        return repr([(operation, self._text(value)) for operation, value in steps])

    def _source(self, file: str) -> Source:
        if file not in self._sources:
            self._sources[file] = Source(file)
            self._found.note_source(self._sources[file])
        return self._sources[file]

    def _unparse(self, tree: ast.AST) -> str:
        tree = code.without_docstrings(tree)
        for name, literal in literals(tree):
            literal.value = self._part("value", name, literal.value)
        return ast.unparse(tree)

    def _read(
        self,
        module: Mapping[str, Any],
        name: str,
        value: Any,
        path: list[Step],
        holder: Any,
        *,
        only_text: bool = False,
    ) -> str:
        """Of `args.year` or `CONFIG["year"]` only that part counts: others may be settings of the run."""
        label, name_in_module = f"{self._where(module)}constant {name}", name
        for step in path:
            if isinstance(value, ModuleType) and not self._is_own(vars(value)):
                if value is not sys or step.name != "argv":
                    break
                label, value, holder = "command line", sys.argv, sys
            elif not fits_a_label(str(step.name)) or (part := self._look_up(value, step)) is NotImplemented:
                break
            elif isinstance(value, ModuleType):
                self._found.note_names(vars(value))
                label = f"{self._where(vars(value))}constant {step.name}"
                name = name_in_module = step.name
                value, holder = part, vars(value)
            else:
                label += f", {'attribute' if step.is_attribute else 'entry'} {step.name}"
                name, value = step.name if isinstance(step.name, str) else name, part
        if isinstance(value, ModuleType | type) or (
            inspect.isroutine(value) and type(value) is not MethodType
        ):
            self._begin(label, holder)
            return "" if only_text else self._text(value)
        is_wanted = not only_text or isinstance(value, str | PurePath) or libraries.is_live(value)
        if is_wanted and (label, id(holder)) not in self._constants:
            self._constants.add((label, id(holder)))
            self.add(label, name, value, holder)
            if self._is_opaque and type(holder) is dict:
                self._add_making(holder, name_in_module)
        return ""

    def _add_making(self, module: dict[str, Any], name: str) -> None:
        """A connection does not say what it is to. The texts in `db = connect(FILE)` do."""
        label = f"{self._where(module)}constant {name}"
        for tree, compiled in self._source(module.get("__file__") or "").assignments(name):
            self._begin(label, module)
            texts = [(given, each.value) for given, each in literals(tree) if type(each.value) is str]
            self._put(label, self._parts_of("value", texts))
            self._names.update(compiled.co_names)
            for read, path in code.reads(compiled):
                self._read(module, read, module.get(read), path, module, only_text=True)

    def _look_up(self, value: Any, step: Step) -> Any:
        """NotImplemented if code would have to run, and might read any other part."""
        if not step.is_attribute:
            if type(value) is dict:
                return value.get(step.name)
            is_there = type(value) in (list, tuple) and type(step.name) is int and step.name < len(value)
            return value[step.name] if is_there else NotImplemented
        if step.name == "__doc__":
            return value.__doc__
        if isinstance(value, ModuleType):
            return vars(value).get(step.name, NotImplemented)
        kind = value if isinstance(value, type) else type(value)
        if kind not in (Namespace, SimpleNamespace) and not self._is_own_class(kind):
            return NotImplemented
        if hasattr(type(inspect.getattr_static(kind, step.name, None)), "__get__"):
            return NotImplemented
        return inspect.getattr_static(value, step.name, NotImplemented)

    def _import(self, name: str, taken: tuple[str, ...], function: FunctionType) -> list[str]:
        """Import now what the function is about to, if it is the user's own."""
        try:
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            if (top := name.partition(".")[0]) not in sys.modules:
                if (spec := importlib.util.find_spec(top)) is None:
                    raise ModuleNotFoundError
                file = spec.origin if spec.has_location else None
                if libraries.is_library(
                    {"__file__": file, "__path__": spec.submodule_search_locations, "__spec__": spec}
                ):
                    return []
            elif not self._is_own(libraries.globals_of(top)):
                return []
            module = __import__(name, fromlist=taken)
        except (Exception, SystemExit):  # the calls will say why
            if {"sys", "path"} <= set(function.__code__.co_names):  # or it knows where else to look
                self._names.add("import_module")
            return []
        paths = [[Step(each, is_attribute=True)] for each in taken] or [[]]
        return [self._read({}, name, module, path, module) for path in paths]

    def _add_class(self, label: str, kind: type) -> None:
        self._begin(label, kind)
        texts = [self._text(kind.__bases__)]
        with contextlib.suppress(NameError):  # from Python 3.14, they are worked out only now
            texts.append(self._text(inspect.get_annotations(kind)))
        for name, value in list(vars(kind).items()):
            is_pythons = name.startswith(("_abc_", "__annotate")) or (
                name[0] == name[-1] == "_" and not _is_method(value)
            )
            if (name in _DESCRIBE_A_CLASS and value) or not (is_pythons or _starts_a_job(value)):
                texts.append(self._part("attribute", name, value, apart=type(value) in (int, float, str)))
        self._put(label, repr(texts))

    def _add_globals(self, module: dict[str, Any]) -> None:
        self._found.note_names(module)
        for name, value in list(module.items()):
            if not (name.startswith("__") or _starts_a_job(value)):
                self._read(module, name, value, [], module)

    def _add_files(self) -> None:
        """Code that picks a module as it runs may pick any in its folder."""
        running = {
            Path(each.get("__file__") or "") for each in (self._home, libraries.globals_of("__main__"))
        }
        for file in sorted(set(self._folder.glob("**/*.py")) - {each.absolute() for each in running}):
            parts = file.relative_to(self._folder).parts
            if not (libraries.is_library_file(str(file)) or any(part[0] == "." for part in parts)):
                self._begin(f"code in {parts[0]}", sys)
                tree = self._source(str(file)).tree
                self._names |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
                self._put(self._label, f"{parts} {self._unparse(tree)}")

    def _add_variables(self) -> None:
        """Those that a text names, or else begins or ends, as in f"RATE_{currency}"."""
        words = self._words | {word.upper() for word in self._words if "upper" in self._names}
        stems = {word.strip("_") for word in words - os.environ.keys() if len(word) > 2}
        for name, value in sorted(os.environ.items()):
            ends = {end for cut in re.finditer("_", name) for end in (name[: cut.start()], name[cut.end() :])}
            if name != "_" and (name in words or ends & stems):
                self._found.secrets.suspect(value)
                self.add(f"variable {name}", name, value, os)


def _is_method(value: object) -> bool:
    return isinstance(value, FunctionType | staticmethod | classmethod | property)


def _starts_a_job(value: object) -> bool:
    """A `main` beside the function holds the settings of the run. It counts only if code names it."""
    names = set(value.__code__.co_names) if isinstance(value, FunctionType) else set()
    return "batchrunner" in names and not names.isdisjoint({"run", "arun"})
