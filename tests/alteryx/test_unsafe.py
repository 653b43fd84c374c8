"""A Download's POST is sent once, unless it is known to be a sign-in."""

import re
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

import batchrunner
from batchrunner import BatchrunnerError, InputError
from batchrunner.alteryx.script.convert import convert_workflow
from tests.alteryx.macros import calling, stored

BOTH = pytest.mark.parametrize("batch", [False, True], ids=["plain", "in a batch macro"])


@pytest.fixture
def api(serve, quick_retries):
    return serve(lambda seen: {"token": f"hush{seen.number}"})


def posting(folder, api, path, rows, **more):
    values = [] if "body" in more else rows.partition(";")[0].split("|")
    return calling(folder, f"'{api.url}{path}'", rows, method="POST", values=values, **more)


@BOTH
@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("/payments/auth", "amount; 1; 2; 3"),
        ("/payments/auth", "amount|api_key; 1|abcdef"),
        ("/cards/token", "card; 1; 2; 3"),
        ("/orders", "item; tea"),
        ("/orders", "note; grant_type is missing"),
        ("/grants", "grant_type; fellowship"),
        ("/users", "name|password; ann|abcdef; bob|ghijkl"),
        ("/users", "name|mail|role|password; ann|a@b.c|cook|abcdef"),
    ],
)
def test_neither_its_path_nor_its_row_count_repeats_it(api, tmp_path, batch, path, rows):
    flow = posting(tmp_path, api, path, rows, batch=batch)
    assert [flow.run().calls, flow.run().calls, flow.run(fresh=True).calls] == [rows.count(";"), 0, 0]


@BOTH
def test_a_grant_type_makes_a_sign_in(api, tmp_path, batch):
    flow = posting(tmp_path, api, "/anything", "grant_type; client_credentials", batch=batch)
    assert [flow.run().calls, flow.run().calls] == [1, 1]
    assert b"hush" not in stored(tmp_path)


@pytest.mark.parametrize(("answer", "calls"), [("yes", 2), ("no", 1)])
@pytest.mark.parametrize(
    ("path", "rows"),
    [("/login", "user; me"), ("/auth", "user|password; me|pw"), ("/x", "id|client_secret; me|pw")],
)
def test_what_looks_like_a_sign_in_is_not_sent_until_the_user_says(
    api, tmp_path, cli, path, rows, answer, calls
):
    flow = posting(tmp_path, api, path, rows)
    assert "looks like a sign-in" in str(flow.run(dry_run=True))
    offered = re.search(rf"--sign-in \S+={answer}", cli("run", flow.path, code=2).stderr)[0]
    assert not api.seen
    for _ in range(2):
        cli("run", flow.path, *offered.split())
    assert (len(api.seen), b"hush" in stored(tmp_path)) == (calls, answer == "no")


@pytest.mark.parametrize(
    ("given", "said"), [({"download-9": "yes"}, "There are: download-3"), ({"download-3": "x"}, "yes or no")]
)
def test_a_wrong_answer_is_refused(api, tmp_path, given, said):
    with pytest.raises(InputError, match=said):
        posting(tmp_path, api, "/x", "id; a", batch=False).run(sign_in=given)


@BOTH
@pytest.mark.parametrize("rows", ["id; a", "id; a; b"])
@pytest.mark.parametrize("changing", ["t", "UuidCreate()", "ToString(Rand())"])
def test_a_fresh_value_under_an_unknown_name_sends_nothing_again(api, tmp_path, batch, rows, changing):
    api.handler = lambda seen: {"n": f"v{seen.number}"}
    token_url = f"'{api.url}/next?grant_type=password'" * (changing == "t")
    flow = posting(
        tmp_path, api, "/pay", rows, batch=batch, body=f"'id=' + id + '&x=' + {changing}", token_url=token_url
    )
    flow.run()
    for more in ({}, {"fresh": True}):
        with pytest.raises(BatchrunnerError, match=r"(?s)might be sent twice.*--keep"):
            flow.run(**more)
    assert api.keys.count("pay") == rows.count(";")
    assert (flow.run(keep=True).ok, api.keys.count("pay")) == (True, 2 * rows.count(";"))


@BOTH
def test_a_token_from_a_sign_in_is_no_change_and_new_rows_go(api, tmp_path, batch):
    for rows in ("id; a; b", "id; a; b", "id; c; d"):
        token_url = f"'{api.url}/in?grant_type=password'"
        assert (
            posting(tmp_path, api, "/pay", rows, batch=batch, body="id + '&x=' + t", token_url=token_url)
            .run()
            .ok
        )
    assert (api.keys.count("in"), api.keys.count("pay")) == (3, 4)


@BOTH
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("id; 0870; x", "id"), ("id; 870; x", "id")),
        (("id; a; b", "id"), ("id; a; b", "id + '&more=1'")),
        (("id|v; a|one; b|one", "id + '&token=' + v"), ("id|v; a|two; b|two", "id + '&token=' + v")),
    ],
    ids=["saved again", "an edited formula", "a new token in the table"],
)
def test_the_same_rows_in_another_form_are_not_sent_again(api, tmp_path, batch, before, after):
    posting(tmp_path, api, "/pay", before[0], batch=batch, body=before[1]).run()
    with pytest.raises(InputError, match="might be sent twice"):
        posting(tmp_path, api, "/pay", after[0], batch=batch, body=after[1]).run()
    assert len(api.seen) == 2


@BOTH
def test_new_rows_go_without_a_question(api, tmp_path, batch):
    days = ["id; a; b", "id; c", "id; c; d", "id; Zq8xT3kV9wRb2LmX7c; Jx4vN8qZt6Kd1WpB5h", "id; e; a"]
    assert [posting(tmp_path, api, "/pay", rows, batch=batch).run().calls for rows in days] == [2, 1, 1, 2, 1]


def test_a_converted_script_signs_in_again_and_posts_once(api, tmp_path):
    flow = posting(tmp_path, api, "/pay", "id; a; b", body="id + '&x=' + t", token_url=f"'{api.url}/login'")
    (script := tmp_path / "s.py").write_text(
        source := convert_workflow(flow.path, tmp_path / "s.py", single_file=True).script, encoding="utf-8"
    )
    assert subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True).returncode == 2
    script.write_text(source.replace("tools=", "sign_in={'download-4': 'yes'}, tools="), encoding="utf-8")
    for _ in range(2):
        subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    assert api.keys == ["login", "pay", "pay", "login"]


@BOTH
@pytest.mark.parametrize(
    ("before", "after", "is_the_same"),
    [
        ("2026-01-02", "1/2/2026", True),
        ("2026-01-02", "02.01.2026", True),
        ("02-Jan-26", "2026-01-02", True),
        ("2026-01-02 09:30:00", "1/2/2026 9:30", True),
        ("2026-01-02", "2026-02-01", False),
        ("1/2/2026", "2/1/2026", False),
        ("2026-01-02", "1/3/2026", False),
    ],
)
def test_a_date_that_excel_has_respelt_is_not_sent_again(api, tmp_path, batch, before, after, is_the_same):
    posting(tmp_path, api, "/pay", f"id|day; a|{before}", batch=batch).run()
    flow = posting(tmp_path, api, "/pay", f"id|day; a|{after}", batch=batch)
    with pytest.raises(InputError, match="might be sent twice") if is_the_same else nullcontext():
        flow.run()
    assert len(api.seen) == (1 if is_the_same else 2)


@BOTH
@pytest.mark.parametrize(
    ("before", "after", "is_the_same"),
    [
        ("4111111111111111", "4111111111111110", True),
        ("$1,200.50", "1200.5", True),
        ("0.15", "15%", True),
        ("see 0870 first", "see 870 first", True),
        ("1234567890123456781", "1234567890123456782", False),
        ("10.5", "105", False),
        ("10.5", "-10.5", False),
        ("1/23", "12/3", False),
        ("東京", "大阪", False),
    ],
)
def test_a_value_in_a_request_is_compared_as_a_key_is(api, tmp_path, batch, before, after, is_the_same):
    posting(tmp_path, api, "/pay", f"what; {before}; text", batch=batch).run()
    flow = posting(tmp_path, api, "/pay", f"what; {after}; text", batch=batch)
    with pytest.raises(InputError, match="only in spelling") if is_the_same else nullcontext():
        flow.run()
    assert len(api.seen) == (2 if is_the_same else 3)


@pytest.mark.parametrize(("before", "after"), [("10.50", "10,5"), ("(3.00)", "-3"), ("Zürich", "Z?rich")])
def test_a_macro_job_is_as_wary_of_its_keys_as_any_job(api, tmp_path, before, after):
    posting(tmp_path, api, "/pay", "what; x")
    job = {"macro": tmp_path / "m.yxmc", "output": tmp_path / "out.csv"}
    batchrunner.run(**job, keys=[before])
    with pytest.raises(InputError, match="only in spelling"):
        batchrunner.run(**job, keys=[after])
    assert len(api.seen) == 1


def test_paths_that_differ_only_in_their_slashes_are_other_calls(api, tmp_path):
    for path in ("1/23", "12/3"):
        assert calling(tmp_path, f"'{api.url}/' + id", f"id; {path}", method="POST").run().calls == 1


def test_a_dry_run_says_why_a_run_would_stop(api, tmp_path):
    posting(tmp_path, api, "/pay", "id; a", batch=False, body="id").run()
    flow = posting(tmp_path, api, "/pay", "id; b", batch=False, body="id + '&more=1'")
    assert re.search("A run would stop here: .*a formula", str(flow.run(dry_run=True)))
    assert "1 of 1 key pending" in str(flow.run(dry_run=True, keep=True))


def test_a_download_with_a_new_tool_id_does_not_post_again(api, tmp_path):
    flow = posting(tmp_path, api, "/pay", "id; a; b", batch=False)
    (name,) = flow.run().steps
    text, again = (
        flow.path.read_text(encoding="utf-8"),
        partial(batchrunner.run, flow.path, output_dir=tmp_path / "run"),
    )
    flow.path.write_text(text.replace(f'ToolID="{name.partition("-")[2]}"', 'ToolID="33"'), encoding="utf-8")
    with pytest.raises(InputError, match="new ToolID") as refusal:
        again()
    old, new = re.search(r"rename (.+) to (.+), and", str(refusal.value)).groups()
    Path(old).rename(new)
    assert again(keep=True).frame.height == len(api.seen) == 2
