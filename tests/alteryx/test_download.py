"""The Download tool: what it sends, what is kept of it, and when it is sent again."""

import json
import subprocess
import sys

import pytest
from aiohttp import web

from batchrunner import InputError, Stopped
from batchrunner.alteryx.script.convert import convert_workflow
from tests.alteryx.build import Workflow, cells, file, formula, tags
from tests.alteryx.macros import BatchMacro, fetched, keep, parsed, stored
from tests.support import read_csv, reply


@pytest.fixture
def api(serve, quick_retries):
    return serve()


def browse(flow, table):
    flow.add("BrowseV2", "", table)


def by_id(flow, api, ids="id; a; b; c", **settings):
    return fetched(flow, flow.rows(ids), f"'{api.url}/' + id", **settings)


def test_fields_become_the_query_the_headers_and_the_body(flow, api):
    rows = flow.rows([["q", "X-Note", "text"], ["a&b=é", "hi", '{"n": 1}']])
    fetched(flow, rows, f"'{api.url}/get?x=1'", values=["q"], headers=["X-Note"])
    fetched(flow, rows, f"'{api.url}/form'", method="POST", values=["q"])
    browse(flow, fetched(flow, rows, f"'{api.url}/put'", method="PUT", body="text"))
    row = flow.run().frame.row(0, named=True)
    get, form, put = api.seen
    assert (dict(get.query), get.headers["X-Note"]) == ({"x": "1", "q": "a&b=é"}, "hi")
    assert (form.body, form.content_type) == (b"q=a%26b%3D%C3%A9", "application/x-www-form-urlencoded")
    assert (put.method, put.json, json.loads(row["DownloadData"])) == ("PUT", {"n": 1}, {"echo": "put"})
    assert row["DownloadHeaders"].startswith("HTTP/1.1 200 OK\r\n")


def test_blobs_and_files(flow, api, tmp_path):
    api.handler = lambda seen: web.Response(body=b"\xff\0" + seen.key.encode())
    browse(flow, by_id(flow, api, mode="Blob"))
    by_id(flow, api, mode="SpecificFile", OutputFileNameField="id")
    assert flow.run().frame["DownloadData"][1] == (tmp_path / "run/b").read_bytes() == b"\xff\0b"


def test_outside_a_batch_macro_each_run_fetches_anew(flow, api):
    api.handler = lambda seen: 404 if seen.key == "b" and seen.attempt == 2 else {"n": seen.attempt}
    browse(flow, keep(flow, parsed(flow, by_id(flow, api)), "id", "JSON_ValueString"))
    assert flow.run().calls == 3
    second = flow.run()
    assert (second.ok, second.frame.rows()) == (False, [("a", "2"), ("c", "2")])
    assert [flow.run(refresh="1h").calls, flow.run().calls] == [1, 3]


def test_a_stopped_run_is_resumed_once(flow, api, tmp_path):
    table = by_id(flow, api)
    flow.add("DbFileOutput", file("out.csv", 0), table)
    (tmp_path / "run/out.csv").mkdir(parents=True)
    with pytest.raises(Stopped, match="resumes from them"):
        flow.run()
    (tmp_path / "run/out.csv").rmdir()
    assert [flow.run().calls, flow.run().calls] == [0, 3]


def test_a_lone_reply_is_never_stored(flow, api, tmp_path):
    api.handler = lambda seen: {"report": f"figures-{seen.number}"}
    browse(flow, by_id(flow, api, "id; daily"))
    assert ["figures-1" in flow.run().frame["DownloadData"][0], flow.run(refresh="1d").calls] == [True, 1]
    assert b"figures" not in stored(tmp_path)


@pytest.mark.parametrize("inside", [False, True], ids=["token before the macro", "token inside it"])
@pytest.mark.parametrize("place", ["header", "query", "path"])
def test_a_new_token_repeats_nothing_and_is_never_stored(flow, api, tmp_path, inside, place):
    def handler(seen):
        if seen.key == "token":
            return {"access_token": f"hush{seen.number}hushZq8xT3kV9w"}
        return reply(
            {"saw": seen.target + seen.headers.get("Authorization", "")}, 404 if seen.key == "b" else 200
        )

    def signed_in(flow, table):
        form = flow.add("Formula", formula("'hushclient'", "client_secret"), table)
        url = f"'{api.url}/token?grant_type=client_credentials'"
        answer = parsed(flow, fetched(flow, form, url, method="POST", values=["client_secret"]))
        return keep(flow, flow.add("Formula", formula("JSON_ValueString", "t"), answer), "id", "t")

    api.handler, macro = handler, BatchMacro(tmp_path / "m.yxmc")
    control = flow.rows("id; a; b; c")
    if inside:
        table = signed_in(macro, macro.text_input(id="x"))
    else:
        token = keep(flow, signed_in(flow, flow.rows("id; x")), "t")
        control, table = flow.add("AppendFields", "", control, token), macro.text_input(id="x", t="x")
    table = macro.add("Formula", formula("'Bearer ' + t", "Authorization"), table)
    tail = {"header": "id", "query": "id + '?key=' + t", "path": "t + '/' + id"}[place]
    table = fetched(macro, table, f"'{api.url}/' + {tail}", headers=["Authorization"] * (place == "header"))
    browse(flow, macro.call(flow, keep(macro, table, "id"), control))
    assert flow.run().frame["id"].to_list() == ["a", "c"]
    assert "hush1hush" in api.seen[1].target + api.seen[1].headers.get("Authorization", "")
    flow.run()
    assert api.keys[4:] == ["token", "b"]
    assert b"hush" not in stored(tmp_path)


@pytest.mark.parametrize("name", ["key", "api_key"])
def test_requests_that_differ_only_in_a_key_get_their_own_replies(flow, api, tmp_path, name):
    api.handler = lambda seen: {"n": len(seen.query[name])}
    table = fetched(flow, flow.rows(f"{name}; alpha; bravo2"), f"'{api.url}/x'", values=[name])
    browse(flow, parsed(flow, table))
    assert flow.run().frame["JSON_ValueString"].to_list() == ["5", "6"]
    assert b"alpha" not in stored(tmp_path)


def test_a_workflow_that_reads_the_headers_gets_error_replies_as_rows(flow, api, tmp_path):
    api.handler = lambda seen: {"a": {}, "b": 401, "c": 500}[seen.key]
    macro = BatchMacro(tmp_path / "m.yxmc")
    table = macro.call(
        flow, fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id"), flow.rows("id;a;b;c")
    )
    browse(flow, flow.add("Formula", formula("Substring([DownloadHeaders], 9, 3)"), table))
    result = flow.run(retries=1)
    assert (result.ok, result.done, result.frame["out"].to_list()) == (True, 1, ["200", "401", "500"])
    api.forget()
    flow.run(retries=0)
    assert set(api.keys) == {"b", "c"}
    api.handler = lambda seen: {} if seen.key == "b" else 404
    assert flow.run(refresh=0).frame["out"].to_list() == ["404", "200", "404"]


def test_a_post_is_not_repeated_unasked(flow, api, tmp_path):
    api.handler = lambda seen: seen.hang_up() if seen.key == "b" and seen.attempt == 1 else {}
    browse(flow, by_id(flow, api, method="POST"))
    for more in ({}, {}, {"fresh": True}, {"refresh": 0}):
        result = flow.run(**more)
        assert (result.ok, result.in_doubt, result.frame["id"].to_list()) == (False, 1, ["a", "c"])
    assert len(api.seen) == 3
    assert flow.run(idempotent=True).frame.height == 3


def test_the_same_post_on_two_rows_is_ambiguous(flow, api):
    by_id(flow, api, "id; a; a; b", method="POST")
    with pytest.raises(InputError, match="one call or several"):
        flow.run()
    assert not api.seen


def test_throttle_sets_the_rate(flow, api):
    slowed = flow.add("Throttle", tags(RecordsPerMinute=1200), flow.rows("id; a; b; c; d; e"))
    fetched(flow, slowed, f"'{api.url}/' + id")
    flow.run()
    assert api.seen[-1].at - api.seen[0].at > 0.15


def test_credentials_from_settings_go_to_the_first_origin_only(flow, api, serve):
    other = serve()
    by_id(flow, api, UserName="me")
    by_id(flow, other)
    with pytest.raises(InputError, match="--basic-auth"):
        flow.run()
    flow.run(basic_auth="me:hushhush")
    assert ("Authorization" in api.seen[0].headers, "Authorization" in other.seen[0].headers) == (True, False)


def test_a_loop_that_asks_the_same_again_gets_a_new_answer(flow, api, tmp_path, cli):
    api.handler = lambda seen: 404 if seen.key == "bad" else {"ready": seen.attempt > int(seen.key[1:])}
    loop = Workflow(tmp_path / "poll.yxmc")
    answer = parsed(loop, fetched(loop, loop.add("MacroInput", tags(Name="In")), f"'{api.url}/' + id"))
    ready = loop.add("Filter", tags(Expression="JSON_ValueString = '1'"), answer)
    loop.add("MacroOutput", tags(Name="Output"), keep(loop, ready, "id"))
    loop.add("MacroOutput", tags(Name="Again"), keep(loop, ready["False"], "id"))
    settings = tags(Input="In", Output="Again", IterationLimit=9)
    loop.properties = f"<RuntimeProperties><IterativeMacro>{settings}</IterativeMacro></RuntimeProperties>"
    loop.save()
    macro = BatchMacro(tmp_path / "m.yxmc")
    polled = macro.add("poll.yxmc", In=macro.text_input(id="x"))
    macro.add("DbFileOutput", file("last.csv", 0), polled)
    browse(flow, macro.call(flow, polled, flow.rows("id; n3; bad; n1")))
    result = flow.run()
    assert (result.frame["id"].to_list(), result.done, result.errors["id"].to_list()) == (
        ["n3", "n1"],
        6,
        ["bad"],
    )
    assert read_csv(tmp_path / "run/last.csv") == [{"id": "n1"}]
    assert flow.run().calls == 1
    polling, api.handler = api.handler, lambda seen: {"ready": True} if seen.key == "n3" else 404
    assert flow.run(refresh=0).frame["id"].to_list() == ["n3"]  # an old reply goes into no new loop
    api.handler = polling

    api.forget()
    (tmp_path / "s.py").write_text(
        convert_workflow(flow.path, tmp_path / "s.py", single_file=True).script, encoding="utf-8"
    )
    assert subprocess.run([sys.executable, "s.py"], cwd=tmp_path, capture_output=True).returncode == 1
    assert [list(row.values()) for row in read_csv(next(tmp_path.glob("browse*")))] == cells("n3; n1")


def test_fields_that_depend_on_replies_are_not_guessed(flow, api):
    wide = "<GroupFields><Field field='id'/></GroupFields><HeaderField field='JSON_Name'/>"
    wide += "<DataField field='JSON_ValueString'/><Methods><Method method='First'/></Methods>"
    table = flow.add("CrossTab", wide, parsed(flow, by_id(flow, api)))
    browse(flow, flow.add("Formula", formula("echo + '!'"), table))
    assert "depend on the replies" in str(flow.run(dry_run=True))
    with pytest.raises(InputError, match="depend on the replies"):
        convert_workflow(flow.path)
    assert not api.seen

    saved = "<MetaInfo><RecordInfo><Field name='id' type='String'/><Field name='echo' type='String'/>"
    node = flow.nodes[table.tool - 1]
    flow.nodes[table.tool - 1] = node.replace(
        "</Properties>", f"{saved}</RecordInfo></MetaInfo></Properties>"
    )
    assert '"echo"' in flow.script()
    assert flow.run().frame["out"].to_list() == ["a!", "b!", "c!"]


def test_a_failed_lone_request_leaves_the_old_output(flow, api, tmp_path):
    flow.add("DbFileOutput", file("out.csv", 0), by_id(flow, api, "id; daily"))
    flow.run()
    api.handler = lambda seen: 404
    result = flow.run()
    assert (result.ok, len(read_csv(tmp_path / "run/out.csv"))) == (False, 1)
    assert "left as it is" in str(result)


def test_posts_that_change_on_every_run_are_not_resumed_blindly(flow, api):
    stamped = flow.add("Formula", formula("UuidCreate()", "stamp"), flow.rows("id; a; b; c"))
    fetched(flow, stamped, f"'{api.url}/' + id", method="POST", body="stamp")
    flow.run(limit=1)
    with pytest.raises(InputError, match="might be sent twice"):
        flow.run()
    assert (len(api.seen), flow.run(keep=True).calls) == (1, 3)


def test_each_download_has_a_checkpoint_that_it_keeps(flow, api, cli):
    api.handler = lambda seen: 404 if seen.key == "y" else {}
    by_id(flow, api, method="POST")
    flow.run(output_dir=None)
    second = by_id(flow, api, "id; x; y")
    assert flow.run(output_dir=None).calls == 2
    status = json.loads(cli("status", flow.path, "--json").stdout)
    assert (status["done"], status["failed"]) == (4, 1)
    assert "Reset 1 key" in cli("reset", flow.path, "--all", "--step", f"download-{second.tool}").stdout


def test_two_accounts_with_tokens_in_the_path_are_told_apart(flow, api, tmp_path):
    def handler(seen):
        return {"token": f"hush-{seen.query['id']}"} if seen.key == "login" else {"n": len(seen.key)}

    api.handler = handler
    tokens = parsed(flow, fetched(flow, flow.rows("id; a; bb"), f"'{api.url}/login'", values=["id"]))
    table = fetched(flow, keep(flow, tokens, "JSON_ValueString"), f"'{api.url}/' + JSON_ValueString")
    browse(flow, parsed(flow, keep(flow, table, "DownloadData")))
    assert flow.run().frame["JSON_ValueString"].to_list() == ["6", "7"]
    assert b"hush" not in stored(tmp_path)


def over_control_rows(folder, api, field, values, body="", method="POST"):
    """A workflow whose batch macro sends its one control value, or else the body that a formula gives."""
    flow, macro = Workflow(folder / "flow.yxmd"), BatchMacro(folder / "m.yxmc")
    table = macro.add("Formula", formula(body or "''", "body"), macro.text_input(**{field: "x"}))
    table = fetched(macro, table, f"'{api.url}/x'", method=method, values=[field], body=body and "body")
    browse(flow, macro.call(flow, table, flow.rows(f"{field}; {values}")))
    return flow


def test_finished_iterations_do_not_post_again_because_a_body_changed(api, tmp_path):
    def run(values, **settings):
        return over_control_rows(tmp_path, api, "id", values, "id + UuidCreate()").run(**settings)

    assert [run("a; b").calls, run("c; d").calls] == [2, 2]
    with pytest.raises(InputError, match="might be sent twice"):
        run("d; e")
    assert (len(api.seen), run("d; e", keep=True).calls) == (4, 2)


def test_a_password_that_is_a_number_is_not_stored(api, tmp_path):
    body = """'{"password": 98765432, "key": ' + id + '}'"""
    assert over_control_rows(tmp_path, api, "id", "11111; 22222", body).run().calls == 2
    assert b"98765432" not in stored(tmp_path)


def test_ids_that_would_share_a_file_are_named_and_lose_no_reply(flow, api):
    each = tags(MultiFile=True, MultiFileType="Suffix", MultiFileField="id")
    flow.add("DbFileOutput", file("of_.csv", 0, each), by_id(flow, api, "id; a/b; a_b"))
    for error in (Stopped, InputError):
        with pytest.raises(error, match=r"'a/b' and 'a_b'.*a field that tells them apart"):
            flow.run()
    assert len(api.seen) == 2
