"""Job files, flags, and what bad settings say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError
from batchrunner.jobfile.catalog import ABOUT
from tests.support import read_csv, write_keys

URL = "http://127.0.0.1:9/{id}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_job_file_and_flags_override_it(serve, cli, encoding):
    api = serve(lambda seen: {"got": f"{seen.query['y']} {seen.headers['A']} {seen.headers['B']}"})
    Path("jobs").mkdir()
    write_keys("K", "jobs/keys.csv")
    job = f"""keys = "keys.csv"\r\nurl = "{api.url}/{{id}}?y={{year}}"\r\noutput = "out/é.csv"
        headers = {{ A = "file", B = "file" }}\r\nparams = {{ year = 2020 }}"""
    Path("jobs/job.toml").write_bytes(job.encode(encoding))
    cli("run", "jobs/job.toml", "--param", "year=2021", "-H", "b: flag")
    assert read_csv("jobs/out/é.csv") == [{"id": "K", "got": "2021 file flag"}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"concurency": 3}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "whole number, 1 or more"),
        ({"rate": "fast"}, "600/min"),
        ({"timeout": "soon"}, "such as 30s"),
        ({"url": "api.example.com/{id}"}, "must start with http"),
        ({"url": "http://127.0.0.1:9/all"}, "uses no column"),
        ({"url": "http://127.0.0.1:9/{id"}, "literal braces"),
        ({"url": URL + "?k=${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE"),
        ({"url": None}, "Say what to call"),
        ({"keys": None}, "--keys FILE"),
        ({"keys": "missing.csv"}, "does not exist"),
        ({"output": None}, "--output"),
        ({"output": "keys.csv"}, "would be written over"),
        ({"output": "out.docx"}, "known format"),
        ({"macro": print}, "cannot be used together"),
        ({"url": None, "macro": "nowhere.py:f"}, "no file nowhere.py"),
        ({"url": None, "macro": "json:lods"}, "Did you mean 'loads'"),
        ({"batch_size": 5}, "needs --batch-match"),
        ({"json": '{"id": {id}}'}, "id:number"),
        ({"paginate": "cursor"}, "cursor:PATH=PARAM"),
        ({"fail_if": "status == "}, "JMESPath"),
        ({"fail_if": "more == false"}, "backticks"),
        ({"headers": {"Bad Name": "x"}}, "header's name"),
        ({"ca_file": "keys.csv"}, "PEM"),
        ({"url": URL + "?y={year}", "params": {"yeer": 1}}, "reads the param 'yeer'. Did you mean 'year'"),
        ({"oauth_scope": "read"}, "needs --oauth-url"),
        ({"format": "json"}, "--format is for an Alteryx workflow"),
        ({"output_dir": "results"}, "--output-dir is for an Alteryx workflow"),
        ({"poll": "1s"}, "--poll is for a remote job"),
        ({"url": None, "macro": lambda id: None, "headers": {"A": "b"}}, "--header is for a job with --url"),
        ({"keys": None, "keys_sql": "select 1 as id", "sheet": "Ids"}, "--sheet is for a key file"),
        (
            {"keys": None, "url": None, "sql": "select 1", "records": "a"},
            "--records is for a job with --url or a function",
        ),
        ({"url": None, "steps": [{"name": "a", "url": URL, "poll": "1s"}]}, "Step a: --poll is for"),
    ],
)
def test_bad_settings_name_the_cause_and_leave_nothing_behind(folder, settings, message):
    with pytest.raises(InputError, match=message):
        batchrunner.run(**{"keys": write_keys("A"), "url": URL, "output": "out.csv"} | settings)
    assert [path.name for path in folder.iterdir()] == ["keys.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--concurency", "3"], "--concurrency"),
        (["run", "-H", "no colon"], "NAME: VALUE"),
        (["run", "nothing.toml"], "Cannot read the job file"),
        (["run", "job.toml"], "Windows path"),
        (["stats"], "Did you mean 'status'"),
    ],
)
def test_the_command_exits_2_with_a_sentence(cli, arguments, message):
    Path("job.toml").write_text('keys = "C:\\Users\\keys.csv"')
    assert message in cli(*arguments, code=2).stderr


def test_a_flag_may_replace_what_a_job_files_settings_were_for(folder):
    Path("job.toml").write_text(f'url = "{URL}"\nheaders = {{ A = "b" }}\noutput = "out.csv"')
    assert batchrunner.run("job.toml", keys=[1], macro=lambda id: {"a": id}).done == 1


def test_a_type_checker_knows_every_keyword(folder):
    pytest.importorskip("mypy")
    program = f"""
import pathlib, typing, batchrunner
anything: typing.Any
batchrunner.run({", ".join(f"{name}=anything" for name in ABOUT)})
batchrunner.run("job.toml", output=pathlib.Path("out.csv"), rate="5/s").done
batchrunner.run(concurency=3)
later = batchrunner.arun(job="job.toml", limit="5")
"""
    Path("program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    environment = os.environ | {"MYPYPATH": str(Path(batchrunner.__file__).parent.parent)}
    said = subprocess.run(command, capture_output=True, text=True, env=environment).stdout
    misspelt, mistyped = re.findall(r"error: (.*)", said)
    assert 'did you mean "concurrency"' in misspelt
    assert '"limit"' in mistyped
