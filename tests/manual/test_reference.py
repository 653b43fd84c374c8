"""The manual's references match the code, and its links lead somewhere.

To bring docs/settings.md up to date: python -m tests.manual.test_reference
"""

import ast
import re

import pytest

from batchrunner.cli import cli as commands
from batchrunner.cli.options import help_for
from batchrunner.jobfile.catalog import ABOUT
from tests.manual.pages import PAGES, ROOT, all_blocks, text_of

INTRODUCTION = """\
# Settings

Each setting has one name: `batch_size` in a job file and in Python, and `--batch-size` on the command line.
A flag overrides the job file, and paths in a job file start at its folder. Write a time as `500ms`, `30s`,
`5m`, `2h` or `7d`. Where a flag can be repeated, a job file takes a list or a table: `select = ["id"]`,
`headers = { Accept = "text/csv" }`.

A misspelt setting is refused, and so is one for another kind of job, such as a header for a function.
"""


def settings_reference():
    groups = {}
    for name, about in ABOUT.items():
        typed = " ".join(filter(None, [about.short and f"{about.short},", about.flag, about.kind.metavar]))
        shown = "" if about.kind.form == "table" else f"`{typed}`".replace("|", "\\|")
        meaning = (
            re.sub(r"\$?\{.*?\}+(?=[ ,.])", r"`\g<0>`", help_for(about)) if name != "json" else about.help
        )
        groups.setdefault(about.group, []).append(f"| `{name}` | {shown} | {meaning} |\n")
    head = "| setting | flag | meaning |\n|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {group}\n\n{head}{''.join(rows)}" for group, rows in groups.items())


def test_the_settings_reference_is_up_to_date():
    assert text_of("docs/settings.md") == settings_reference()


def test_every_command_is_in_the_manual():
    manual = "".join(map(text_of, PAGES))
    assert [name for name in commands.list_commands(None) if f"batchrunner {name}" not in manual] == []


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert not page.startswith("docs/") or f"({page})" in text_of("README.md")


def test_troubleshooting_quotes_real_messages():
    sources = [path for package in ("batchrunner", "checkpoints") for path in (ROOT / package).rglob("*.py")]
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_bytes()))]
    said = "\n".join(
        node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is str
    )
    quoted = re.findall(r"^\| `(.*?)` \|", text_of("docs/troubleshooting.md"), re.MULTILINE)
    assert len(quoted) > 20
    assert [message for message in quoted if message not in said] == []


def test_each_job_in_examples_is_in_the_manual():
    named = {word for page in PAGES for block in all_blocks(page) for word in block.words}
    jobs = {path.name for path in (ROOT / "examples").glob("*.toml")}
    assert [name for name in jobs - named if f"examples/{name})" not in text_of("docs/remote-jobs.md")] == []


if __name__ == "__main__":
    (ROOT / "docs/settings.md").write_text(settings_reference(), encoding="utf-8")
