"""A Download's credentials stay off the disk, and its data is never taken for one."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batchrunner import InputError
from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.keys import keyed
from batchrunner.alteryx.downloads.messages import RowRequest
from batchrunner.alteryx.settings import WorkflowSettings
from tests.alteryx.build import Workflow, formula
from tests.alteryx.macros import calling, fetched, numbers, stored
from tests.support import read_csv, reply

RANDOM = ["Zq8xT3kV9wRb2LmX7c", "Jx4vN8qZt6Kd1WpB5h"]
PLACES = {
    "query": lambda name: {"values": [name]},
    "header": lambda name: {"headers": [name]},
    "form": lambda name: {"values": [name], "method": "POST"},
    "json": lambda name: {"body": f"""'{{"{name}": "' + [{name}] + '"}}'""", "method": "POST"},
    "xml": lambda name: {"body": f"'<{name}>' + [{name}] + '</{name}>'", "method": "PUT"},
}


@pytest.fixture
def api(serve, quick_retries):
    return serve(lambda seen: {"n": seen.number})


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["key", "token", "datasetKey", "signature"])
def test_each_id_gets_its_own_reply_across_runs_and_none_is_stored(api, tmp_path, name, place):
    for ids, expected in (("PROJ-1", [1]), ("PROJ-2222", [2]), ("PROJ-2222; PROJ-3; PROJ-1", [2, 3, 1])):
        flow = calling(tmp_path, f"'{api.url}/x'", f"{name}; {ids}", **PLACES[place](name))
        assert numbers(flow.run()) == expected
    assert b"PROJ" not in stored(tmp_path)


@pytest.mark.parametrize("name", ["api_key", "appid"])
@pytest.mark.parametrize("place", [*PLACES, "path"])
def test_a_new_known_credential_repeats_nothing(api, tmp_path, name, place):
    url = f"'{api.url}/' + id" + (f" + '/' + {name}" if place == "path" else "")
    for secret in ("hush-one", "hush-two"):
        sent = PLACES[place](name) if place in PLACES else {}
        flow = calling(tmp_path, url, f"id|{name}; a|{secret}; b|{secret}", **sent)
        assert sorted(numbers(flow.run(secrets=["appid"]))) == [1, 2]
    assert b"hush" not in stored(tmp_path)


def test_a_suspect_that_is_named_later_keeps_its_replies(api, tmp_path):
    def run(token, **more):
        return calling(tmp_path, f"'{api.url}/' + id + '?token={token}'", "id; a; b", method="POST").run(
            **more
        )

    run("hush-one")
    with pytest.raises(InputError, match="--secrets token"):
        run("hush-two")
    assert (run("hush-two", secrets="token").ok, len(api.seen)) == (True, 2)


@pytest.mark.parametrize("url", ["'/x?key=' + v", "'/x?anything=' + v", "'/' + v + '/x'"])
def test_a_suspect_is_masked_in_errors_and_its_row_is_given(api, tmp_path, cli, url):
    api.handler = lambda seen: reply({"saw": seen.target}, 404) if RANDOM[1] in seen.target else {}
    flow = calling(tmp_path, f"'{api.url}' + {url}", f"v; {RANDOM[0]}; {RANDOM[1]}")
    said = str(flow.run(dry_run=True)) + str(result := flow.run()) + cli("errors", flow.path).stdout
    assert result.errors["row"].to_list() == [2]
    assert not [each for each in RANDOM if each in said or each.encode() in stored(tmp_path)]


def test_a_password_that_is_the_users_name_does_not_hide_the_user(api, tmp_path):
    for number, user in enumerate(["alice", "bruno"], 1):
        rows = f"user|password; {user}|{user}"
        flow = calling(tmp_path, f"'{api.url}/x'", rows, values=["user", "password"])
        assert numbers(flow.run()) == [number]


def test_a_token_stands_for_the_account_that_fetched_it(api, tmp_path):
    api.handler = lambda seen: {"token": f"hush-{seen.number}"} if seen.key == "t" else {"n": seen.number}
    for account, expected in (("a", [2]), ("b", [4]), ("a", [2])):
        token_url = f"'{api.url}/t?grant_type=client_credentials&client_id={account}'"
        flow = calling(tmp_path, f"'{api.url}/me?x=' + t", "id; 1", token_url=token_url)
        assert numbers(flow.run()) == expected
    assert b"hush" not in stored(tmp_path)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("rows", ["id; a", "id; a; b"])
@pytest.mark.parametrize("name", ["token", "jwt", "access_token"])
def test_a_receipt_with_a_token_is_the_same_in_every_run(api, tmp_path, batch, rows, name):
    api.handler = lambda seen: {name: RANDOM[0] + seen.key}
    flow = calling(tmp_path, f"'{api.url}/orders/' + id", rows, batch=batch, method="POST")
    first, second = (flow.run().files[0].read_bytes() for _ in range(2))
    assert (first, RANDOM[0].encode() in first, len(api.seen)) == (second, True, rows.count(";"))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(
    st.sampled_from(["key", "token", "auth", "sig", "product_key", "q"]),
    st.sampled_from(["north", "12345", *RANDOM]),
    st.sampled_from(sorted(PLACES)),
    st.text(max_size=10),
)
def test_a_reply_with_no_known_credential_arrives_unchanged(api, name, value, place, text):
    api.handler = lambda seen: {name: value, value: text, "token": f"{value} {text}"}
    with tempfile.TemporaryDirectory() as folder:
        rows = f"id|{name}; a|{value}; b|{value}"
        flow = calling(Path(folder), f"'{api.url}/' + id", rows, **PLACES[place](name))
        for _ in range(2):
            assert flow.run().frame["DownloadData"].to_list() == [json.dumps(api.handler(None))] * 2


@pytest.mark.parametrize(("secret", "shown"), [(RANDOM[0], "[hidden]"), ("north", "north")])
def test_only_a_long_known_credential_is_removed_from_a_reply(api, tmp_path, secret, shown):
    api.handler = lambda seen: {"n": seen.query["api_key"]}
    result = calling(tmp_path, f"'{api.url}/' + id + '?api_key={secret}'", "id; a; b").run()
    assert (numbers(result), "echoed a credential" in str(result)) == ([shown] * 2, shown != secret)


def test_a_header_that_may_be_data_is_part_of_the_job(api, tmp_path):
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a")
    flow.run(headers={"X-Dataset-Key": "hush-a", "X-Api-Key": "hush-1"})
    assert flow.run(headers={"X-Dataset-Key": "hush-a", "X-Api-Key": "hush-2"}).calls == 0
    with pytest.raises(InputError, match="x-dataset-key has changed"):
        flow.run(headers={"X-Dataset-Key": "hush-b", "X-Api-Key": "hush-2"})
    assert b"hush" not in stored(tmp_path)


def test_trusted_hosts_get_the_credentials_and_no_other(api, serve, tmp_path):
    servers = [api, serve(), serve()]
    flow = calling(tmp_path, "host", "; ".join(["host", *(each.url for each in servers)]))
    flow.run(basic_auth="me:hushhush", trust_hosts=[f"127.0.0.1:{each.port}" for each in servers[1:]])
    assert ["Authorization" in each.seen[0].headers for each in servers] == [False, True, True]


def test_a_plain_downloads_error_log_has_the_rows_columns(api, tmp_path, cli):
    api.handler = lambda seen: 404 if seen.key == "b" else {}
    names = ["id", "zip", "api_key", "v", "note", "extra", "sent", "empty"]
    row = [
        "0870",
        "hush-1",
        "hush-2",
        f"see {RANDOM[0]} here",
        "user=me&password=hush-3",
        "Bearer hush-4",
        "",
    ]
    flow = Workflow(tmp_path / "flow.yxmd")
    table = flow.add(
        "Formula", formula("sent", "Authorization"), flow.rows([names, ["a", *row], ["b", *row]])
    )
    fetched(flow, table, f"'{api.url}/' + id + '?key=' + v", headers=["Authorization"])
    assert not flow.run().ok
    (logged,) = read_csv(tmp_path / "run/flow.errors.csv")
    shown = [
        "b",
        "0870",
        "[hidden]",
        "[hidden]",
        "see [hidden] here",
        "user=me&password=[hidden]",
        "[hidden]",
        "",
    ]
    assert [logged[name] for name in names] == shown
    assert (logged["url"], logged["row"]) == (f"{api.url}/b?key=[hidden]", "2")
    assert not [each for each in (b"hush", RANDOM[0].encode()) if each in stored(tmp_path)]


def test_a_sign_ins_reply_is_not_stored_with_the_rows_that_carry_it(api, flow, tmp_path):
    signed_in = reply({"token": "hush-1", "renew": "hush-2"}, **{"Set-Cookie": "s=hush-3"})
    api.handler = lambda seen: signed_in if seen.key == "in" else 404
    url = f"'{api.url}/in?grant_type=password&password=' + p"
    table = fetched(flow, flow.rows("id|p; a|hush-4"), url, method="POST")
    fetched(flow, table, f"'{api.url}/' + id")
    assert flow.run().errors["id"].to_list() == ["a"]
    assert b"hush" not in stored(tmp_path)


def test_suspects_that_change_places_make_another_request(api, tmp_path):
    for number, path in enumerate(["key + '/' + token", "token + '/' + key"], 1):
        assert numbers(calling(tmp_path, f"'{api.url}/' + {path}", "key|token; north|south").run()) == [
            number
        ]


@pytest.mark.parametrize("secrets", [[], ["appid"]])
def test_a_new_header_that_may_be_data_makes_other_requests(api, tmp_path, secrets):
    for sent, expected in (([], [1, 2]), (["X-Set-Key"], [3, 4])):
        flow = calling(tmp_path, f"'{api.url}/' + id", "id|X-Set-Key; a|north; b|north", headers=sent)
        assert sorted(numbers(flow.run(secrets=secrets))) == expected


def test_any_name_that_is_named_later_is_scrubbed_and_keeps_its_replies(api, tmp_path):
    flow = calling(tmp_path, f"'{api.url}/' + id + '?account=hush-one'", "id; a; b", method="POST")
    assert [flow.run().calls, flow.run(secrets="account").calls] == [2, 0]
    assert b"hush" not in stored(tmp_path)


WORDS = st.sampled_from(["1", "north", "south", "a;b=1", "a;b=2", "true", *RANDOM])
PAIRS = st.lists(st.tuples(st.sampled_from(["id", "key", "token", "code"]), WORDS), max_size=3)


@given(st.lists(st.tuples(WORDS, PAIRS, PAIRS, PAIRS), min_size=2, max_size=8))
def test_only_a_known_credential_may_differ_between_requests_of_one_key(parts):
    credentials = RunCredentials(WorkflowSettings())

    def key(secret, path, query, headers, fields):
        url = f"http://h/{path}?" + "&".join(map("=".join, [*query, ("api_key", secret)]))
        body = json.dumps(dict(fields) | {"password": secret}).encode()
        request = RowRequest(url, tuple(sorted(dict(headers).items())), body)
        return keyed(request, {}, credentials, b"salt").key, request

    requests = {}
    for each in parts:
        (first, request), (second, _) = key("hush-1", *each), key("hush-2", *each)
        assert (first, "hush" in first, requests.setdefault(first, request)) == (second, False, request)
