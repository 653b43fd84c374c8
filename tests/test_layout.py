"""Imports run one way, and heavy libraries come in late."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import batchrunner

ROOT = Path(__file__).parent.parent
LAYERS = [
    "cli",
    "demo",
    "commands",
    "api",
    "jobfile",
    "alteryx",
    "steps",
    "driver",
    "job",
    "engine",
    "macros",
    "tables",
    "model",
]


def imports_of(folder):
    for path in [*folder.rglob("*.py"), *filter(Path.exists, [folder.with_suffix(".py")])]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}" for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name for name in node.names)


def test_every_part_has_a_layer():
    parts = {path.stem for path in (ROOT / "batchrunner").iterdir() if not path.name.startswith(("_", "py."))}
    assert parts == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downwards(layer):
    imported = set(imports_of(ROOT / "batchrunner" / layer))
    above = tuple(f"batchrunner.{name}." for name in LAYERS[: LAYERS.index(layer)])
    assert [name for name in imported if f"{name}.".startswith(above)] == []
    if layer != "tables":  # which writes SQLite outputs
        assert not any(name.startswith("sqlite3") for name in imported)


def test_the_engine_knows_neither_http_nor_sql():
    foreign = ("aiohttp", "checkpoints", "batchrunner.macros.http")
    assert [name for name in imports_of(ROOT / "batchrunner/engine") if name.startswith(foreign)] == []


def test_the_completion_log_stands_alone():
    assert [name for name in imports_of(ROOT / "checkpoints") if name.startswith("batchrunner")] == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "batchrunner", "--help"]
    timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint({"polars", "duckdb", "aiohttp", "rich", "sqlite_utils"})


def test_every_public_name_is_there():
    assert all(getattr(batchrunner, name).__doc__ for name in batchrunner.__all__)
