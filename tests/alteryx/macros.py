"""Batch macros and Download tools, for the tests' workflows."""

import json
import shutil
from pathlib import Path

from tests.alteryx.build import Anchor, Workflow, answers, formula, items, select, tags
from tests.support import write_keys

EXAMPLES = Path(__file__).parents[2] / "examples"


def regions(folder, keys):
    """The example's workflow and macro, over these regions."""
    folder.mkdir(exist_ok=True)
    for name in ("regions.yxmd", "fetch_region.yxmc"):
        shutil.copy(EXAMPLES / name, folder)
    write_keys(keys, folder / "regions.csv", "region_id")
    return folder / "regions.yxmd"


def named(parent, *names):
    return items(parent, "Field", *({"name": name} for name in names))


def download(method="GET", headers=(), values=(), body="", mode="String", **more):
    """Settings for a Download of the field `url`."""
    payload = tags(QueryStringBodyMode="Field", Field=body) if body else named("ComposeFields", *values)
    sent = f"<Headers>{named('Fields', *headers)}</Headers><Payload>{tags(HTTPAction=method)}{payload}"
    return tags(URLField="url", OutputMode=mode, **more) + sent + "</Payload>"


def keep(flow, table, *names):
    rows = [{"field": name, "selected": "True"} for name in names]
    return flow.add("AlteryxSelect", select(*rows, {"field": "*Unknown", "selected": "False"}), table)


def fetched(flow, table, url, **settings):
    """Download from the address that a formula gives."""
    return flow.add("Download", download(**settings), flow.add("Formula", formula(url, "url"), table))


def parsed(flow, table):
    return flow.add("JSONParse", tags(JSON_Field="DownloadData"), table)


class BatchMacro(Workflow):
    def __init__(self, path):
        super().__init__(path)
        self.questions, self.actions = {}, []

    def feed(self, field, destination, replacing=""):
        """Have a control field update a setting."""
        if field not in self.questions:
            self.questions[field] = self.add("ControlParam").tool
        action = self.add("Action", Question=Anchor(self.questions[field], "Question"))
        settings = tags(Type="UpdateValue", ToolId=action.tool, Destination=destination)
        self.actions.append(
            f"<Action>{settings}{tags(Replace=bool(replacing), ReplaceText=replacing)}</Action>"
        )

    def text_input(self, **samples):
        table = self.rows([list(samples), list(samples.values())])
        for column, field in enumerate(samples, 1):
            self.feed(field, f"{table.tool}/Data/r[1]/c[{column}]")
        return table

    def call(self, flow, result, control, group_by="", **inputs):
        self.add("MacroOutput", tags(Name="Output"), result)
        questions = "".join(
            f"<Question>{tags(Type='ControlParam', Name=f'P{n}', Description=field, ToolId=n)}</Question>"
            for field, n in self.questions.items()
        )
        self.properties = (
            f"<RuntimeProperties><Actions><NoCondition><True>{''.join(self.actions)}</True></NoCondition>"
            f"</Actions><Questions>{questions}</Questions><BatchMacro>{tags(OutputMode='AutoByName')}"
            "</BatchMacro></RuntimeProperties>"
        )
        self.save()
        mapping = "\n".join(f"P{tool}={field}" for field, tool in self.questions.items())
        settings = answers({"ControlParams": mapping, "BatchMacroGroupBy": group_by})
        return flow.add(self.path.name, settings, Control=control, **inputs)


def stored(folder):
    """Every byte that a run has left in checkpoints and error logs."""
    files = [*folder.rglob("*.checkpoint.db*"), *folder.rglob("*.errors.csv")]
    assert files
    return b"".join(path.read_bytes() for path in files)


def calling(folder, url, rows, *, batch=True, token_url="", **settings):
    """A workflow that browses the replies to a formula's URL, for these rows, with `body` a formula too.

    With `token_url`, a POST to it comes first, and each row has its reply's first value as `t`.
    """
    flow = inner = Workflow(folder / "flow.yxmd")
    table = flow.rows(rows)
    names = [name.strip() for name in rows.partition(";")[0].split("|")]
    if token_url:
        answer = parsed(flow, fetched(flow, flow.rows("n; 1"), token_url, method="POST"))
        token = keep(flow, flow.add("Formula", formula("JSON_ValueString", "t"), answer), "t")
        table, names = flow.add("AppendFields", "", table, token), [*names, "t"]
    if batch:
        control, inner = table, BatchMacro(folder / "m.yxmc")
        table = inner.text_input(**dict.fromkeys(names, "x"))
    if body := settings.pop("body", ""):
        table, settings["body"] = inner.add("Formula", formula(body, "body"), table), "body"
    table = keep(inner, fetched(inner, table, url, **settings), "DownloadData")
    flow.add("BrowseV2", "", inner.call(flow, table, control) if batch else table)
    flow.save()
    return flow


def numbers(result):
    """Of the requests whose replies were browsed, when the server answers {"n": number}."""
    return [json.loads(data)["n"] for data in result.frame["DownloadData"]]
