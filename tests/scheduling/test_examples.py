"""The commands that the manual gives to each scheduler, run by a shell."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.manual.pages import blocks
from tests.support import write_keys

PAGE = "docs/tasks/nightly.md"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these need sh")


@pytest.fixture
def sh(folder, serve):
    """The working folder stands for /srv/orders, and has a plain job in place of the nightly one."""
    api = serve(lambda seen: 404 if seen.key == "bad" else {"token": seen.headers["Authorization"]})
    headers = 'headers = { Authorization = "Bearer ${API_TOKEN}" }'
    job = f'keys = "{write_keys("ab")}"\nurl = "{api.url}/{{id}}"\n{headers}\noutput = "orders.csv"'
    Path("nightly.toml").write_text(job)
    (scripts := folder / ".venv/bin").mkdir(parents=True)
    (scripts / "batchrunner").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m batchrunner "$@"\n')
    (scripts / "batchrunner").chmod(0o755)

    def run(command, variables=(), **options):
        environment = os.environ | dict.fromkeys(variables, "dummy")
        environment["PATH"] = f"{scripts}:{environment['PATH']}"
        command = command.replace("/srv/orders", str(folder))
        return subprocess.check_output(
            command, shell=True, env=environment, stderr=subprocess.STDOUT, text=True, **options
        )

    return run


def summary_in(text):
    return json.loads(text.splitlines()[-1])


def test_cron_prints_only_the_summary_of_a_run_that_failed(sh):
    Path("nightly.env").write_text("API_TOKEN='dummy'\n")
    command = blocks(PAGE, "crontab")[0].split(maxsplit=5)[5]
    assert "%" not in command
    assert sh(command, cwd="/") == "" and summary_in(Path("nightly.jsonl").read_text())["done"] == 2
    write_keys(["a", "bad"])
    assert json.loads(sh(command, cwd="/"))["exit_code"] == 1


def test_the_line_for_windows(sh):
    (line,) = [each for each in blocks(PAGE, "bat")[0].splitlines() if "batchrunner" in each]
    assert sh(line.replace(".venv\\Scripts\\", ""), ["API_TOKEN"]) == ""
    assert summary_in(Path("nightly.jsonl").read_text())["done"] == 2


def test_the_last_step_for_github(sh):
    step = yaml.safe_load(blocks(PAGE, "yaml")[0])["jobs"]["fetch"]["steps"][-1]
    assert summary_in(sh(step["run"], step["env"]))["done"] == 2


def test_airflow_finds_the_summary_last_in_both_streams_together(sh):
    nodes = ast.walk(ast.parse(blocks(PAGE, "python")[0]))
    given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}
    command, variables = (ast.literal_eval(given[name]) for name in ("bash_command", "env"))
    assert summary_in(sh(command, variables, cwd="/"))["done"] == 2
