"""Only the page's own tab gets in, and only to the page's folder."""

import re
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support import UNDER_WINE, write_keys
from tests.ui.support import Ui

ROOT = Path(__file__).parent.parent.parent
OUTSIDE = "is outside this page's folder"


@pytest.mark.skipif(UNDER_WINE, reason="Wine does not list a process's listening sockets")
def test_it_listens_on_loopback_with_a_token_of_its_own(idle_ui, cli):
    listening = [each for each in psutil.Process(idle_ui.process.pid).net_connections() if not each.raddr]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
    assert re.fullmatch(r"/[\w-]{32}/", idle_ui.top)
    assert Ui(cli).top != idle_ui.top


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/folder", "/wrong/", "/wrong/api/folder", "/%ff/"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_nothing_is_served_without_the_token(idle_ui, method, path):
    response = idle_ui.send(method, path, "{}")
    assert response.status == 403
    assert idle_ui.top[1:-1].encode() not in response.body


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test", "Origin": "http://example.test"},
        {"Host": "127.0.0.1", "Origin": "http://127.0.0.1"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": None},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(idle_ui, headers):
    assert idle_ui.send("POST", "api/folder", "{}").status == 200
    assert idle_ui.send("POST", "api/folder", "{}", **headers).status == 403


def test_a_link_changes_nothing(idle_ui):
    assert idle_ui.send("GET", "api/demo", Origin=None).status == 405
    assert idle_ui("folder")["jobs"] == []


@pytest.mark.parametrize("path", ["", "main.js", "report.css", "missing", "/no-token"])
def test_every_response_has_the_policy(idle_ui, path):
    policy = idle_ui.send("GET", path).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("function", "body"),
    [
        ("open", "not json"),
        ("open", "[]"),
        ("open", '{"job": 5}'),
        ("open", '{"job": "a\\u0000.toml"}'),
        ("open", '{"job": "none.toml"}'),
        ("keys", '{"keys": {}}'),
        ("keys", '{"keys": {"keys": 5}}'),
        ("run", '{"job": "job.toml", "how": "--output=x"}'),
        ("save", '{"changes": {"concurency": 1}}'),
        ("save", '{"changes": {"headers": 5}}'),
        ("save", '{"changes": {"keys": [1]}}'),
        ("credential", '{"name": "A=B", "value": "x"}'),
        ("draft", '{"pasted": "hello", "keys": {}}'),
    ],
)
def test_a_faulty_request_gets_a_message(idle_ui, function, body):
    response = idle_ui.send("POST", f"api/{function}", body)
    assert (response.status, response.body[:10]) == (400, b'{"error": ')


def test_no_name_leads_out_of_the_folder(ui, serve, folder):
    url = serve().url
    outside = Path(write_keys(["private"], "../outside.csv")).resolve()
    Path("../outside.toml").write_text(f'url = "{url}"\noutput = "o.csv"')
    for name in ("../outside.csv", str(outside)):
        assert OUTSIDE in ui.refusal("keys", keys={"keys": name})
        assert OUTSIDE in ui.refusal("save", changes={"keys": name})
    for function in ("open", "try", "plan", "run", "progress"):
        assert OUTSIDE in ui.refusal(function, job="../outside.toml")
    assert OUTSIDE in ui.refusal("rewrite", job="../outside.toml", text="")
    for option in ("-d @", "-H @", "--data-urlencode a@", "-F a=@", "-F 'a=<'", "-T ", "--cacert "):
        assert OUTSIDE in ui.refusal("draft", pasted=f"curl {url} {option}../outside.csv", keys={})
    assert ui.send("GET", "../../outside.csv").status == 404
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(UNDER_WINE, reason="Wine only pretends to make links")
def test_no_link_leads_out_of_the_folder(ui, folder):
    write_keys(["private"], "../outside.csv")
    try:
        Path("link.csv").symlink_to("../outside.csv")
        Path("up").symlink_to("..", target_is_directory=True)
    except OSError:
        pytest.skip("needs the right to make links")
    assert ui("folder")["tables"] == []
    for name in ("link.csv", "up/outside.csv"):
        assert OUTSIDE in ui.refusal("keys", keys={"keys": name})


def test_a_job_that_names_a_place_outside_is_not_run(ui, serve, folder):
    api = serve()
    write_keys("A"), write_keys("A", "../keys.csv")
    usual = {"keys": '"keys.csv"', "url": f'"{api.url}/{{id}}"', "output": '"out.csv"'}
    for name, value in {
        "keys": '"../keys.csv"',
        "output": '"../out.csv"',
        "checkpoint": '"../out.db"',
        "save": '"../{id}.pdf"',
        "body": '"@../keys.csv"',
        "files": '{ scan = "../keys.csv" }',
    }.items():
        Path("job.toml").write_text("".join(f"{n} = {v}\n" for n, v in (usual | {name: value}).items()))
        assert OUTSIDE in ui.refusal("run", job="job.toml"), name
        assert OUTSIDE in ui.refusal("try", job="job.toml", send_unsafe=True), name
    assert (api.seen, sorted(each.name for each in folder.parent.iterdir())) == ([], ["keys.csv", "page"])


def test_a_workflow_reads_and_writes_only_in_the_folder(ui, serve, folder):
    api = serve(lambda seen: {"stores": [{"store_id": seen.key}]})
    shutil.copy(ROOT / "examples/regions.csv", ".")
    macro, workflow = (
        (ROOT / "examples" / name).read_text(encoding="utf-8")
        for name in ("fetch_region.yxmc", "regions.yxmd")
    )
    macro, workflow = (re.sub(r"http://[\w.]+:\d+", api.url, text) for text in (macro, workflow))
    assert api.url in macro
    Path("fetch_region.yxmc").write_text(macro, encoding="utf-8")
    Path("reads.yxmd").write_text(workflow.replace(r".\regions.csv", r"..\regions.csv"), encoding="utf-8")
    assert OUTSIDE in ui.refusal("run", job="reads.yxmd")
    Path("writes.yxmd").write_text(workflow.replace(r".\all_reg", r"..\all_reg"), encoding="utf-8")
    ended = ui.run("writes.yxmd")
    assert ended["finished"], ended["message"]
    assert "writes-output/all_regions.csv" in ended["results"]
    assert list(folder.parent.iterdir()) == [folder]


def test_an_added_file_replaces_nothing_and_stays_in_the_folder(ui, folder):
    def add(name, content):
        return ui.send("POST", f"api/upload?name={name}", content).body

    assert [add("a.csv", "id\n1"), add("a.csv", "id\n1"), add("a.csv", "id\n2")] == [b'"a.csv"'] * 2 + [
        b'"a-2.csv"'
    ]
    assert add("..%2F..%5Cb.csv", "id") == b'"_.._b.csv"'
    assert b"Save it as .xlsx or .csv" in add("json.py", "")
    assert Path("a.csv").read_text() == "id\n1"
    assert list(folder.parent.iterdir()) == [folder]


def test_listing_a_job_runs_none_of_its_code(ui):
    Path("own.py").write_text("open('ran', 'w')\nclass Own: ...")
    Path("job.toml").write_text('macro = "own.py:Own"\noutput = "out.csv"')
    assert [each["name"] for each in ui("folder")["jobs"]] == ["job.toml"]
    assert not Path("ran").exists()
