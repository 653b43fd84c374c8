"""Params, variables and URLs in the settings that name a place."""

import sys
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError
from batchrunner.job.files import JobFiles
from batchrunner.jobfile.loading import load_steps
from batchrunner.model.extras import require
from batchrunner.model.paths import fill_paths
from batchrunner.model.urls import as_url, place_of


def double(id):
    return {"twice": id * 2}


def job_in(folder, text, **given):
    (file := Path(folder, "job.toml")).parent.mkdir(exist_ok=True)
    file.write_text(f"url = 'http://127.0.0.1/{{id}}'\n{text}")
    return load_steps(file, given)[0]


def test_params_and_variables_fill_a_job_files_paths(folder, monkeypatch):
    monkeypatch.setenv("STATE", str(folder / "state"))
    text = "keys = 'k_{day}.csv'\noutput = 'd_{Day}.csv'\ncheckpoint = '${STATE}/{day}.db'\nparams.day = 1"
    job = job_in("{jobs}", text, params={"day": "{2}"})
    assert (job.source.keys, job.sink.output) == (
        str(Path("{jobs}/k_{2}.csv")),
        str(Path("{jobs}/d_{2}.csv")),
    )
    assert JobFiles.of(job).checkpoint == folder / "state" / "{2}.db"


@pytest.mark.parametrize("value", ["..", "../x", "a/b", "a\\b", "", "C:", "~"])
def test_a_value_stays_in_its_part_of_the_path(folder, value):
    with pytest.raises(InputError, match="part of one name"):
        fill_paths({"output": "{day}/out.csv", "params": {"day": value}})


def test_braces_that_are_part_of_a_name(folder):
    job = {"keys": ["a"], "macro": double, "quiet": True}
    assert batchrunner.run(**job, output="d_{{end}}.csv").output == Path("d_{end}.csv")
    Path("d_{end}.csv").unlink()
    assert batchrunner.run(**job, output="d_{end}.csv").calls == 0
    guid = "{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}/out.csv"
    assert batchrunner.run(**job, output=guid).output == Path(guid)


def test_a_url_is_not_joined_to_the_job_files_folder(folder, monkeypatch):
    monkeypatch.setenv("DB", "postgresql://me:a@127.0.0.1/shop")
    monkeypatch.setenv("PASS", "p@/s?")
    text = (
        "output = '${DB}'\nkeys_sql = 'x'\nkeys_db = 'mysql://me:${PASS}@127.0.0.1/{db}'\nparams.db = 'crm'"
    )
    job = job_in("jobs", text)
    assert job.sink.output == "postgresql://me:a@127.0.0.1/shop"
    assert job.source.keys_db == "mysql://me:p%40%2Fs%3F@127.0.0.1/crm"


@pytest.mark.parametrize("password", ["hunter2", "p@ss", "a/b?c#d", "12/ab", "a@b/c?d@e", "a:b"])
def test_a_url_prints_without_its_credentials(password):
    url = as_url(f"postgresql://me@corp:{password}@db:5432/shop?password=x&user=a@b")
    assert (str(url), url.password, url.user) == ("postgresql://db:5432/shop", password, "me@corp")


@pytest.mark.parametrize("path", ["C://data/a.csv", "C:\\data\\a.csv", "s3/a.csv"])
def test_a_drive_is_no_scheme(path):
    assert place_of(fill_paths({"output": path})["output"]) == Path(path)


def test_each_table_of_each_database_has_its_own_checkpoint(folder):
    def checkpoint(url, table="t"):
        return JobFiles.of(job_in("jobs", f"output = '{url}'\ntable = '{table}'")).checkpoint

    first = checkpoint("postgresql://me:old@db/shop")
    assert first.parent == Path("jobs")
    assert first == checkpoint("postgres://you:new@db/shop?sslmode=require")
    others = [checkpoint(f"postgresql://{rest}") for rest in ("db/crm", "db2/shop", "db/shop?port=1")]
    assert len({first, checkpoint("postgresql://db/shop", "u"), *others}) == 5


@pytest.mark.parametrize(
    ("pip", "command"), [(pytest, " -m pip install"), (None, "uv pip install --python .+")]
)
def test_a_missing_extra_names_its_libraries(monkeypatch, pip, command):
    monkeypatch.setitem(sys.modules, "pip", pip)
    with pytest.raises(InputError, match=rf"X needs .*\[x\].*{command} not_installed$"):
        require("x", "polars", "not_installed", by="X")
