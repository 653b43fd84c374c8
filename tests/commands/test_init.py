import json
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner.cli.init import init as command
from batchrunner.commands.starter.curl import request_of
from batchrunner.commands.starter.shell import arguments_of
from batchrunner.commands.starter.toml import job_file
from batchrunner.jobfile.loading import load_steps
from batchrunner.model.errors import InputError
from tests.support import read_csv, write_keys

pytestmark = pytest.mark.usefixtures("folder")


def init(*arguments, job="job.toml", input=None):
    """The job file's settings, and what was said."""
    result = CliRunner().invoke(command, [job, *arguments], input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    load_steps(job, {})
    return tomllib.loads(Path(job).read_text(encoding="utf-8")), result.output


def test_every_commented_setting_is_valid_and_nothing_is_written_over():
    init("--curl", "curl https://example.com/a -d a=1")
    text = Path("job.toml").read_text()
    with pytest.raises(InputError, match="exists"):
        init()
    assert Path("job.toml").read_text() == text

    lines = [line.removeprefix("# ") if " = " in line else line for line in text.splitlines()]
    Path("job.toml").write_text("\n".join(lines))
    (settings,) = load_steps("job.toml", {})
    assert (settings.pace.rate, settings.macro.idempotent, settings.macro.form) == (
        ["600/min"],
        True,
        {"a": "1"},
    )


def test_a_sheet_of_ids_and_a_curl_command_become_an_excel_result(cli, serve):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in (["Region ID", "Owner"], [1, "Ana"], [1001, "Bo"], [1002, "Cy"]):
        book.active.append(row)
    book.save("ids.xlsx")
    api = serve()
    pasted = f"curl '{api.url}/v/1/regions/1001?page=1' \\\n  -H 'Authorization: Bearer sesame-123'"

    said = cli("init", "--curl", "-", "--keys", "ids.xlsx", "-o", "out.xlsx", input=pasted).stderr
    assert "export API_TOKEN=" in said
    assert "$env:API_TOKEN =" in said
    assert "sesame" not in said + Path("job.toml").read_text()
    assert not api.seen

    cli("run", "job.toml", env={"API_TOKEN": "sesame-123"})
    assert {seen.target for seen in api.seen} == {f"/v/1/regions/{n}?page=1" for n in (1, 1001, 1002)}
    assert {seen.headers["Authorization"] for seen in api.seen} == {"Bearer sesame-123"}
    assert [row[-1] for row in openpyxl.load_workbook("out.xlsx").active.values][1:] == ["1", "1001", "1002"]


needs_curl = pytest.mark.skipif(
    sys.platform == "win32" or not (shutil.which("curl") and shutil.which("bash")),
    reason="compares with curl itself, in a POSIX shell",
)


@needs_curl
@pytest.mark.parametrize(
    "options",
    [
        "-sSL -H 'X-Note: {a} ${b}' -A agent/1 -e http://example.com/",
        """-XPUT --json '{"q": "{ me { id } }", "n": [1.50, 12345678901234567890123, null], "é": {}}'""",
        r"""-H 'Content-Type: application/json' --data-raw $'{"a":"it\'s\\n\x21"}'""",
        """-d a=1+2 --data 'b=%26' --data-urlencode 'c=x&y é{z}' -d "d=\\"\\$5\\"" """,
        "-G -d a=1 --data-urlencode 'q=a b/c'",
        "--url-query 'r=s&t'",
        "--request DELETE --header 'X-A: 1' --compressed",
        "-X POST",
        "-d a=1 -d a=2%26 -d b",
        """-H 'Content-Type: text/xml' -d '<a xmlns="urn:a"> <b>x &amp; {y}</b></a>'""",
        "-T job.txt -H 'Content-Type: text/xml'",
        "--data-binary @job.txt -H 'Content-Type: image/png'",
    ],
)
def test_the_job_sends_what_curl_sends(serve, options):
    api = serve()
    Path("job.txt").write_text("a=<&>{b}")
    pasted = f"curl '{api.url}/a%20b/c?x=%7B1%7D&$top=5' {options}"
    subprocess.run(["bash", "-c", pasted], check=True, capture_output=True)
    init("--curl", pasted)
    Path("job.toml").write_text(Path("job.toml").read_text("utf-8").replace("\nkeys =", "\n# "), "utf-8")
    assert batchrunner.run("job.toml", quiet=True).done == 1

    def essence(seen):
        body = (
            json.loads(seen.body, parse_float=str) if seen.body[:1] == b"{" else parse_qsl(seen.body.decode())
        )
        headers = [seen.headers.get(name) for name in ("Content-Type", "X-Note", "X-A", "Referer")]
        return seen.method, seen.path, dict(seen.query), body, headers

    theirs, ours = api.seen
    assert essence(ours) == essence(theirs)


@needs_curl
def test_the_job_uploads_what_curl_uploads(serve):
    api = serve()
    Path("scans").mkdir()
    for name in "ab":
        Path(f"scans/{name}.pdf").write_bytes(b"\xff\r\n" + name.encode())
    parts = """-F 'note="x {y}"' --form-string at=@home -F 'scan=@"scans/a.pdf";type=image/x-scan'"""
    subprocess.run(["bash", "-c", f"curl {api.url} {parts}"], check=True, capture_output=True)
    job, _ = init("--curl", f"curl {api.url} {parts}", "--keys", write_keys("ab"), job="jobs/a.toml")
    assert job["files"] == {"scan": "../scans/{id}.pdf;type=image/x-scan"}
    assert batchrunner.run("jobs/a.toml", quiet=True, concurrency=1).done == 2
    theirs, ours, _ = (seen.body.replace(seen.body[: seen.body.index(b"\r")], b"") for seen in api.seen)
    assert ours == theirs


def test_a_raw_body_gets_its_key_and_loses_its_credentials():
    space = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"
    xml = f'<E xmlns:s="{space}" token="sesame-1"><s:Password>sesame-2</s:Password><Id>A&amp;B</Id></E>'
    pasted = f"curl https://acme.com -H 'Content-Type: text/xml' -d '{xml}'"
    job, said = init("--curl", pasted, "--keys", write_keys(["A&B", "C"]))
    hidden = xml.replace("sesame-1", "${ACME_TOKEN}").replace("sesame-2", "${ACME_PASSWORD}")
    assert job["body"] == hidden.replace("A&amp;B", "{id}")
    assert "sesame" not in said


PASTED = {
    "browser, bash": r"""curl 'https://example.com/a?f\[x\]=%20&b=1' \
  -H 'accept-encoding: br, zstd' \
  -H 'if-none-match: W/"1"' \
  -H 'sec-ch-ua: "Chromium";v="130"' \
  --data-raw $'{"a":"it\'s \\"so\\" & 5%"}' ;
curl 'https://example.com/other'""",
    "browser, cmd": r"""curl ^"https://example.com/a?f^\^[x^\^]=^%^20^&b=1^" ^
  -H ^"sec-ch-ua: ^\^"Chromium^\^";v=^\^"130^\^"^" ^
  --data-raw ^"^{^\^"a^\^":^\^"it's ^\^\^\^"so^\^\^\^" ^& 5^%^\^"^}^"
""",
    "docs, cmd": r"""C:\> curl.exe -g "https://example.com/a?f[x]=%20&b=1" ^
  -d "{\"a\":\"it's \\\"so\\\" & 5%\"}" """,
    "cmd, doubled": r'''curl -g "https://example.com/a?f[x]=%20&b=1" -d "{""a"":""it's \\""so\\"" & 5%""}"''',
    "PowerShell": r"""curl.exe -g "https://example.com/a?f[x]=%20&b=1" `
  -d '{"a":"it''s \"so\" & 5%"}'""",
    "browser, PowerShell": r"""$session = New-Object Microsoft.PowerShell.Commands.WebRequestSession
Invoke-WebRequest -UseBasicParsing -Uri "https://example.com/a?f[x]=%20&b=1" `
-Method "POST" `
-WebSession $session `
-Headers @{
"authority"="example.com"
  "path"="/a?f[x]=%20&b=1"
  "sec-ch-ua"="`"Chromium`";v=`"130`""
} `
-ContentType "application/json" `
-Body "{`"a`":`"it's \`"so\`" & 5%`"}";
Invoke-WebRequest -Uri "https://example.com/other" """,
    "docs, PowerShell": r"""$reply = Invoke-RestMethod 'https://example.com/a?f[x]=%20&b=1' -Method Post `
  -Body '{"a":"it''s \"so\" & 5%"}' | ConvertTo-Json""",
    "docs, bash": r"""```sh
# Fetch it
$ curl --globoff --request POST \  
    --url https://example.com/a?f[x]=%20&b=1 \
    --data "{
      \"a\": \"it's \\\"so\\\" & 5%\"
    }" | jq .
```""",  # noqa: W291
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("dialect", PASTED)
def test_each_dialect_gives_the_same_job(dialect, encoding):
    Path("request.txt").write_text(PASTED[dialect], encoding=encoding, newline="\r\n")
    settings, _ = init("--curl", "request.txt")
    assert settings["url"] == "https://example.com/a?f[x]=%20&b=1"
    assert json.loads(settings["json"]) == {"a": 'it\'s "so" & 5%'}
    assert "headers" not in settings


def test_a_powershell_session_gives_its_cookies_and_a_body_its_own_letters():
    pasted = r"""$session = New-Object Microsoft.PowerShell.Commands.WebRequestSession
$session.UserAgent = "Mozilla/5.0 (Windows NT 10.0)"
$session.Cookies.Add((New-Object System.Net.Cookie("sid", "sesame`$1", "/", "acme.com")))
$session.Cookies.Add((New-Object System.Net.Cookie("lang", "de", "/", "acme.com")))
Invoke-WebRequest -Uri "https://acme.com/" -Method POST -WebSession $session -Headers @{X-Id="$env:ID"} `
-Body ([System.Text.Encoding]::UTF8.GetBytes("a=gr$([char]252)n`$$([char]55357)$([char]56832)"))"""
    request = request_of(arguments_of(pasted))
    assert (request.header("cookie"), request.body) == ("sid=sesame$1; lang=de", "a=grün$😀")
    assert init("--curl", pasted)[0]["headers"] == {
        "User-Agent": "Mozilla/5.0 (Windows NT 10.0)",
        "Cookie": "${ACME_COOKIE}",
        "X-Id": "${ID}",
    }


@pytest.mark.parametrize(
    ("options", "variable"),
    [
        ("-H 'X-Api-Key: sesame123'", "ACME_API_KEY"),
        ("-H 'Authorization: token sesame123'", "ACME_TOKEN"),
        ("--oauth2-bearer sesame123", "ACME_TOKEN"),
        ("-H 'X-Context: eyJsesame123.a.b'", "ACME_CONTEXT_TOKEN"),
        ("-b 'a=1; session=sesame123' -e 'https://acme.com/?token=sesame123'", "ACME_COOKIE"),
        ("-u ana:sesame123", "ACME_PASSWORD"),
        ("-u sesame123:", "ACME_KEY"),
        ("-u sesame123:X", "ACME_USER"),
        ("-G -d apiKey=sesame123", "ACME_API_KEY"),
        ("-d client_secret=sesame123", "ACME_CLIENT_SECRET"),
        ("""--json '{"credentials": {"name": "sesame123"}}'""", "ACME_CREDENTIALS"),
        ('-H "Authorization: Bearer $MY_TOKEN"', "MY_TOKEN"),
        ("-H 'Authorization: Bearer ${MY_TOKEN}'", "MY_TOKEN"),
        ('-H "Authorization: Bearer %MY_TOKEN%"', "MY_TOKEN"),
        ('-H "Authorization: Bearer $env:MY_TOKEN"', "MY_TOKEN"),
    ],
)
def test_credentials_become_variables(options, variable):
    _, said = init("--curl", f"curl https://api.acme.com/items {options}")
    text = Path("job.toml").read_text()
    assert f"${{{variable}}}" in text
    assert f"export {variable}=" in said
    assert "sesame" not in text + said


@pytest.mark.parametrize(
    ("typed", "template"),
    [
        ("/2/items/7?limit=5", "/2/items/{item_id}?limit=5"),
        ("/items/7.json", "/items/{item_id}.json"),
        ("/find?n=5&itemId=7", "/find?n=5&itemId={item_id}"),
        ("/find?q=New+York&n=7&country=DE", "/find?q=New+York&n=7&country={Country}"),
        ("/find?itemKey=7&key=abc", "/find?itemKey={item_id}&key=${EXAMPLE_KEY}"),
        ("/US/New%20York", "/{Country}/{City}"),
        ("/v1/items/98765/parts", "/v1/items/{item_id}/parts"),
        ("/things/:itemId", "/things/{item_id}"),
        ("/things/{item_id}?page=2", "/things/{item_id}?page=2"),
        ("/things?page=2", "/things?page=2"),
        ("/find?q=New+York,+US&n=7", "/find?q={City},%20{Country}&n=7"),
        ("/find?q={City}+{Country}", "/find?q={City}%20{Country}"),
        ("/find?q=New+York,+DE", "/find?q=New+York,+DE"),
        ("/find?sort=2,2&q=Bonn", "/find?sort=2,2&q={City}"),
    ],
)
def test_keys_become_placeholders(typed, template):
    Path("keys.csv").write_text("item_id,Country,City\n2,DE,Bonn\n5,FR,Lyon\n7,US,New York\n")
    settings, _ = init("--curl", f"curl 'https://example.com{typed}'", "--keys", "keys.csv")
    assert settings["url"] == f"https://example.com{template}"


def write_book(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


STORES = [["Street", "City"], ["1 Mill Rd", "Bonn"], ["2 Quay Ln", "Lyon"]]
CITIES = [["City", "People"], ["Bonn", 300_000], ["Lyon", 500_000], ["Oslo", 700_000]]


@pytest.mark.parametrize(
    ("other", "query", "sheet"),
    [
        ({"Cities": CITIES}, "q={Street}", "Stores"),
        ({"Cities": CITIES}, "street=10+Downing+St&city=London", "Stores"),
        ({"Cities": CITIES}, "q=1+Mill+Rd,+Bonn", "Stores"),
        ({"Cities": CITIES}, "city=Oslo", "Cities"),
        ({"Notes": CITIES}, "q=London", "Stores"),
        ({"Notes": CITIES}, "q={People}", "Notes"),
        ({"Hinweise": [["Hinweise"], ["Kept by the sales team."]]}, "q=London", "Stores"),
        ({"Cities": CITIES}, "q=London", None),
        ({"Cities": CITIES}, "city=Bonn", None),
    ],
)
def test_the_sheet_is_asked_for_only_if_several_could_be_meant(other, query, sheet):
    arguments = "--keys", write_book(**other, Stores=STORES), "--curl", f"https://example.com/?{query}"
    if sheet:
        settings, said = init(*arguments)
        assert settings["sheet"] == sheet
        assert repr(sheet) in said
    else:
        with pytest.raises(InputError, match=r"'Cities', 'Stores'.*--sheet"):
            init(*arguments)


def test_only_columns_that_a_request_can_name_are_used_or_offered(serve):
    api = serve()
    rows = [["Note", None, "Note", "Tag {a}", "Post\ncode"], ["A1", "B2", "C3", "D4", "E5"]]
    keys = str(Path(write_book(Stores=rows)).rename("book {old}.xlsx"))
    _, said = init("--keys", keys, "--curl", f"{api.url}/A1/B2/C3/D4", job="none.toml")
    assert "in braces: {Post code}\n" in said
    assert "column_2 (no header); Note_2 (the same name twice)" in said
    init("--keys", keys, "--curl", f"{api.url}/A1/E5")
    assert batchrunner.run("job.toml", quiet=True).done == 1
    assert [seen.path for seen in api.seen] == ["/A1/E5"]
    assert Path("book old-result.xlsx").exists()


def test_a_request_that_skips_the_first_page_is_pointed_out():
    assert "skips the pages before" in init("--curl", "https://example.com/?page=2")[1]
    assert "skips" not in init("--curl", "https://example.com/?page=1", job="first.toml")[1]


def test_a_bare_list_keeps_its_first_key_and_paths_follow_the_job_file(serve):
    api = serve(lambda seen: seen.json)
    write_keys([102, 103], "ids.txt", column="101")
    pasted = f"""curl {api.url} --json '{{"n": 102}}'"""
    init("--curl", pasted, "--keys", "ids.txt", "-o", "out.csv", job="jobs/a.toml")
    batchrunner.run("jobs/a.toml", quiet=True)
    assert sorted(seen.json["n"] for seen in api.seen) == [101, 102, 103]
    assert len(read_csv("out.csv")) == 3


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        ("wget https://example.com", "Copy as cURL"),
        ("request.txt", "no file request.txt"),
        ("Invoke-WebRequest -Uri https://example.com -Headers $headers", "from -Headers on"),
        ("Invoke-WebRequest -Uri https://example.com -InFile a.txt", "from -InFile on"),
        ("Invoke-WebRequest -Uri https://example.com -Body @{a='1'}", "from -Body on"),
        ("curl 'https://example.com", "never closed"),
        ("curl -H Accept: text/csv https://example.com", "one URL"),
        ("curl https://example.com -H", "needs a value"),
        ("curl https://example.com --ntlm", "cannot express curl's --ntlm"),
        ("curl https://example.com -F a=1 -F a=2", "a name of its own"),
        ("curl https://example.com -F a=1 -d b=2", "two kinds of body"),
        ("curl https://example.com -d '{a:1}'", "not valid JSON"),
        ("curl https://example.com -d '<a/>'", "Content-Type: text/xml"),
        ("curl https://example.com -d @body.json", "body.json"),
        ('curl https://example.com -H "A: $(date)"', "runs another"),
    ],
)
def test_what_cannot_be_expressed_is_refused(pasted, message):
    with pytest.raises(InputError, match=message):
        init("--curl", pasted)
    assert not Path("job.toml").exists()


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r")), max_size=4))
def test_words_survive_quoting_for_bash(words):
    assert arguments_of(shlex.join(["curl", "a b", *words])) == ["a b", *words]


@given(st.text(st.sampled_from("curl -Hd'\"\\^`$%{}\n;|a")))
def test_any_text_is_split_or_refused(text):
    try:
        assert all(isinstance(word, str) for word in arguments_of(f"curl {text}"))
    except InputError as error:
        assert "curl" in str(error)


@given(st.text(), st.text(st.sampled_from("'\"\\\n a")))
def test_any_text_survives_the_job_file(one, other):
    settings = {"url": one, "json": other, "form": {one: other, other: one}}
    assert tomllib.loads(job_file("job.toml", settings)) == settings


def test_a_key_file_on_another_drive_is_named_in_full(folder, monkeypatch):
    def relpath(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    Path("ids.csv").write_text("id\n1\n")
    with monkeypatch.context() as patch:
        patch.setattr("os.path.relpath", relpath)
        CliRunner().invoke(command, ["--keys", "ids.csv"], catch_exceptions=False)
    assert (folder / "ids.csv").resolve().as_posix() in Path("job.toml").read_text()


def test_a_random_value_stays_out_of_the_file_wherever_it_stands():
    secret, an_id = "9f86d081884c7d659a2feaa0c55ad015", "3f2504e0-4f89-41d3-9a0c-0305e82c3301"
    settings, said = init("--curl", f"curl https://example.com/{secret}/sets/{an_id} -H 'X-Site: {secret}'")
    assert secret not in Path("job.toml").read_text() + said
    assert settings["url"].endswith(f"}}/sets/{an_id}")
