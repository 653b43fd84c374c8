"""Rules for the engine's source."""

import ast
from pathlib import Path

import pytest

import batchrunner

FILES = sorted((Path(batchrunner.__file__).parent / "engine").rglob("*.py"))
DECIDING = [path for path in FILES if path.stem not in ("executors", "worker", "loop")]
"""Those others deal with processes and with Dask."""


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, kind)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_engine_reads_no_status(path):
    names = [ast.unparse(node) for node in nodes(path, ast.Attribute | ast.Name | ast.keyword | ast.alias)]
    assert {name for name in names if "status" in name.lower()} <= {"self._client.status"}  # Dask's own


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_number_has_a_name(path):
    inside = [node for body in nodes(path, ast.FunctionDef | ast.AsyncFunctionDef) for node in ast.walk(body)]
    values = {node.value for node in inside if isinstance(node, ast.Constant)}
    assert {value for value in values if isinstance(value, int | float)} <= {0, 1, 2}


@pytest.mark.parametrize("path", DECIDING, ids=lambda path: path.stem)
def test_only_a_call_writes_its_state(path):
    written = {ast.unparse(node.value) for node in nodes(path, ast.Attribute) if type(node.ctx) is ast.Store}
    parts = {"gate", "pacer", "traffic", "_work", "history", "_refusals", "lane", "closure", "gauge"}
    parts |= {"spending", "meter", "account"}  # the ledger's own
    assert {owner.rpartition(".")[2] for owner in written} <= {"self", *parts}


@pytest.mark.parametrize("path", DECIDING, ids=lambda path: path.stem)
def test_time_comes_from_the_pools_clock(path):
    called = [ast.unparse(call.func) for call in nodes(path, ast.Call)]
    assert [name for name in called if "monotonic" in name or "perf_counter" in name] == []
