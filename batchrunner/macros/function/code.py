"""What a piece of code says, without its comments and layout, and what it reads from outside."""

import __future__

import ast
import copy
import dis
import linecache
import threading
import warnings
from collections.abc import Iterator
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

_PARSER = threading.Lock()
"""Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` would."""
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}


class Source:
    """A file or a notebook's cell. One that cannot be read is empty."""

    def __init__(self, file: str) -> None:
        linecache.checkcache(file)
        self.text = "".join(linecache.getlines(file))
        try:
            with _PARSER, warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError):
            self.tree = ast.Module([], [])

    def definition(self, code: CodeType) -> ast.AST | None:
        """The `def` or `lambda` of this code, unless the file has been edited since it was loaded."""
        line = code.co_firstlineno
        statement = [each for each in self.tree.body if _first_line(each) <= line][-1:]
        # A notebook compiles each statement alone, which gives other instructions.
        if code not in self._compiled and code not in _compile(statement, code.co_flags):
            return None
        nodes = (node for each in self.tree.body if line <= (each.end_lineno or 0) for node in ast.walk(each))
        found = [node for node in nodes if _defines(node, code)]
        return found[-1] if found else None

    def assignments(self, name: str) -> Iterator[tuple[ast.expr, CodeType]]:
        """Each expression that is given this name outside any function or class."""
        nodes: list[ast.AST] = [self.tree]
        for node in nodes:
            if not isinstance(node, (*_DEFINITIONS, ast.ClassDef, ast.expr)):
                nodes += ast.iter_child_nodes(node)
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=target), *_], value=value)
                    | ast.AnnAssign(target=ast.Name(id=target), value=ast.expr() as value)
                    | ast.withitem(optional_vars=ast.Name(id=target), context_expr=value)
                ) if target == name:
                    statement = ast.copy_location(ast.Expr(value), value)
                    yield from ((value, each) for each in _compile([statement], 0)[:1])

    @cached_property
    def _compiled(self) -> set[CodeType]:
        return set(_compile(self.tree.body, 0))


def _compile(statements: list[ast.stmt], flags: int) -> list[CodeType]:
    flags = flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with _PARSER, warnings.catch_warnings(action="ignore"):
            return list(nested(compile(ast.Module(statements, []), "", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, _DEFINITIONS):
        return (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    return any(  # a line may hold several
        start <= (line, column) < end for line, _, column, last in code.co_positions() if column and last
    )


def without_docstrings(tree: ast.AST) -> ast.AST:
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        if (
            isinstance(node, (*_DEFINITIONS, ast.ClassDef, ast.Module))
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:] or [ast.Pass()]
    return tree


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


def instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """What stands for code that has no source. Places count in steps, since layout moves the offsets."""
    for each in nested(code):
        steps = _steps(each)

        def place(offset: int, steps: list[dis.Instruction] = steps) -> int:
            return sum(step.offset < offset for step in steps)

        yield "takes", each.co_varnames[: each.co_argcount + each.co_kwonlyargcount]
        for step in steps:
            value = each.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if not isinstance(value, CodeType):
                yield step.opname, place(value) if step.opcode in dis.hasjrel else value
        for handler in dis.Bytecode(each).exception_entries:  # type: ignore[attr-defined]
            yield "try", tuple(map(place, handler[:3]))


class Step(NamedTuple):
    """`.name` or `["name"]`."""

    name: Any
    is_attribute: bool


def reads(code: CodeType) -> Iterator[tuple[str, list[Step]]]:
    """The outer names that it loads, each with the path that follows: `config.limits["year"]`."""
    for steps in map(_steps, nested(code)):
        for at, step in enumerate(steps):
            if step.opname in _LOADS:
                yield step.argval, list(_path(steps, at + 1))


def _path(steps: list[dis.Instruction], at: int) -> Iterator[Step]:
    while True:
        step = steps[at]
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield Step(step.argval, is_attribute=True)
            at += 1
        elif step.opname in _CONSTANTS and _is_subscript(steps[at + 1]):
            yield Step(step.argval, is_attribute=False)
            at += 2
        else:
            return


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The modules that it imports as it runs, such as `..lib`, each with the names that it takes."""
    for steps in map(_steps, nested(code)):
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                yield "." * steps[at - 2].argval + step.argval, steps[at - 1].argval or ()
