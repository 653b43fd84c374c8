"""Which defaults and flags reach which step."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from batchrunner import InputError
from batchrunner.jobfile.loading import load_steps

A, B = "https://a.example", "https://b.example"


@pytest.fixture
def job(folder):
    def load(text, **flags):
        Path("in").mkdir(exist_ok=True)
        Path("in/job.toml").write_text(text.replace("<A>", A).replace("<B>", B))
        return load_steps("in/job.toml", flags)

    return load


def steps(*lines):
    return "".join(f'\n[[steps]]\nname = "s{number}"\n{line}\n' for number, line in enumerate(lines))


HEADERS = 'headers = { Authorization = "Bearer abc", X-Who = "${API_TOKEN}", Accept = "x" }\n'


def test_defaults_reach_the_steps_that_they_fit(job):
    shared = 'url = "<A>/{id}"\nkeys = "k.csv"\npaginate = "link"\nconcurrency = 3'
    own = ["concurrency = 1", 'macro = "m:f"', 'digdag = { url = "<B>" }', 'sql = "from s0"']
    http, function, remote, query = job(shared + steps(*own))
    assert (http.pace.concurrency, http.macro.paginate, Path(http.source.keys)) == (
        1,
        "link",
        Path("in/k.csv"),
    )
    assert (function.code, function.macro.paginate, remote.macro.waits, remote.pace.concurrency) == (
        "m:f",
        None,
        True,
        3,
    )
    assert query.is_query and not http.is_query and Path(query.sink.output) == Path("in/job.s3.parquet")


def test_flags_override_every_step(job):
    loaded = job(steps('url = "<A>"\nconcurrency = 1', 'url = "<B>"'), concurrency=5)
    assert [step.pace.concurrency for step in loaded] == [5, 5]


@pytest.mark.parametrize("flags", [{"output": "x.csv"}, {"keys": "k.csv"}, {"idempotent": True}])
def test_a_flag_that_fits_one_step_must_name_it(job, flags):
    text = steps('url = "<A>"', 'url = "<B>"')
    with pytest.raises(InputError, match="--step NAME"):
        job(text, **flags)
    ((name, value),) = flags.items()
    given = [vars(s.source) | vars(s.macro) | vars(s.sink) for s in job(text, step="s1", **flags)]
    assert [each[name] == value for each in given] == [False, True]


def test_credentials_stay_on_the_origin_named_beside_them(job):
    shared = HEADERS + 'url = "<A>/x"\nbasic_auth = "ann:pw"'
    home, away = job(shared + steps('url = "<A>:443/y"', 'url = "<B>/y"'))
    assert (len(home.macro.headers), home.macro.basic_auth) == (3, "ann:pw")
    assert (away.macro.headers, away.macro.basic_auth) == ({"Accept": "x"}, None)


@pytest.mark.parametrize("other", ["<B>/y", "http://a.example/y", "<A>:8443/y", "{link}", "{base}/y"])
def test_credentials_with_no_origin_of_their_own_are_not_shared_across_two(job, other):
    text = 'params = { base = "<B>" }' + steps('url = "<A>/x"', f'url = "{other}"')
    for shared, flags in ((HEADERS, {}), ("", {"headers": {"X-Api-Key": "abc"}})):
        with pytest.raises(InputError, match="different sites"):
            job(shared + text, **flags)


@pytest.mark.parametrize(
    "value", ['X-Dataset-Key = "A"', 'X-Project = "${P}"', 'X-Project = "9f86d081884c7d659a2f"']
)
def test_what_may_be_a_credential_is_neither_shared_nor_dropped_on_a_guess(job, value):
    text = f'url = "<A>/x"\nheaders = {{ {value} }}\n'
    with pytest.raises(InputError, match="may be a credential") as refusal:
        job(text + steps('url = "<A>/y"', 'url = "<B>/y"'))
    setting = re.search(r"secrets = \S+", str(refusal.value))[0]
    assert [
        len(step.macro.headers) for step in job(text + setting + steps('url = "<A>/y"', 'url = "<B>/y"'))
    ] == [
        1,
        0,
    ]
    assert job(text + steps('url = "<A>/y"', f'url = "<B>/y"\nheaders = {{ {value} }}'))[1].macro.headers


def test_a_step_with_its_own_credential_is_no_heir(job):
    own = 'url = "<B>/y"\nheaders = { authorization = "theirs", x-who = "me" }'
    first, second = job(HEADERS + steps('url = "<A>/x"', own))
    assert (first.macro.headers["Authorization"], second.macro.headers["authorization"]) == (
        "Bearer abc",
        "theirs",
    )
    assert len(second.macro.headers) == 3


def test_a_remote_table_is_merged_but_its_account_stays_home(job):
    shared = '[alteryx_server]\nurl = "<A>"\nclient_id = "i"\nclient_secret = "s"\npriority = "High"'
    home, away = job(shared + steps('alteryx_server.workflow = "w"', 'alteryx_server.url = "<B>"'))
    assert home.macro.alteryx_server.keys() == {"url", "client_id", "client_secret", "priority", "workflow"}
    assert away.macro.alteryx_server == {"url": B, "priority": "High"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[steps]\nname = "a"', r"\[\[steps\]\]"),
        ('[[step]]\nname = "a"', r"\[\[steps\]\]"),
        ('[[steps]]\nurl = "<A>"', "Step 1 needs a name"),
        ('[[steps]]\nname = "../a"', "Step 1 needs a name"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "A"', "Two steps"),
        (steps('ouput = "x.csv"'), "Step s0: .*Did you mean 'output'"),
        (steps("headers = 3"), "Step s0: headers must be a table"),
        (steps("dry_run = true"), "for a whole job"),
    ],
)
def test_mistakes(job, text, message):
    with pytest.raises(InputError, match=message):
        job(text)


def test_loading_needs_no_variable_and_no_heavy_library(job):
    job(HEADERS + steps('url = "${ONE_BASE}/x"', 'url = "${OTHER_BASE}/x"'))
    script = """import sys; from batchrunner.jobfile.loading import load_steps; load_steps("in/job.toml", {})
assert sys.modules.keys().isdisjoint(["polars", "duckdb", "aiohttp"])"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["~draft.csv", "my\xa0keys.csv"])
def test_an_odd_file_name_is_a_path(job, name):
    assert Path(job(f"keys = {json.dumps(name)}")[0].source.keys) == Path("in", name)


@pytest.mark.parametrize(
    ("text", "advice"), [('keys =\xa0"k.csv"', "no-break space"), ("```toml\n", "Delete")]
)
def test_pasted_text_that_is_no_toml_is_explained(folder, text, advice):
    Path("job.toml").write_text(f"# pasted\n{text}", encoding="utf-8")
    with pytest.raises(InputError, match=f"line 2.*{advice}"):
        load_steps("job.toml", {})
