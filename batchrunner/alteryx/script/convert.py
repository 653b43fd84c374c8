"""Convert a workflow to a script, the module of rules that scripts share, and its larger Text Inputs."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from batchrunner.alteryx.code import Global, Variable, call, walk
from batchrunner.alteryx.formula.stack import restoring_stack
from batchrunner.alteryx.plan import DOWNLOADS, FILES, Block, Deferred, Statement
from batchrunner.alteryx.planning.planner import Planner
from batchrunner.alteryx.read.actions import configure
from batchrunner.alteryx.rules.packages import unpack
from batchrunner.alteryx.rules.program import command
from batchrunner.alteryx.script.arguments import Arguments
from batchrunner.alteryx.script.assumptions import Assumptions
from batchrunner.alteryx.script.expressions import Expressions
from batchrunner.alteryx.script.job_file import job_files
from batchrunner.alteryx.script.layout import flat
from batchrunner.alteryx.script.library import PACKAGE, RULES_MODULE, Library, rules_module
from batchrunner.alteryx.script.loops import ScriptMacros
from batchrunner.alteryx.script.printer import Printer
from batchrunner.alteryx.script.standalone import Standalone
from batchrunner.alteryx.settings import WorkflowSettings
from batchrunner.alteryx.workflow import Job, Workflow, answers_and_constants, graph_of, open_workflow
from batchrunner.model.errors import InputError
from batchrunner.model.paths import CHECKPOINT_ENDING
from batchrunner.model.settings import StrPath
from batchrunner.tables.atomic import replacing


@dataclass(frozen=True)
class Conversion:
    script: str
    data: Mapping[Path, bytes]
    shares_rules: bool
    notes: Sequence[str]

    def write(self, path: Path) -> list[Path]:
        """Only the script itself is ever replaced: the other files may have been edited."""
        files = dict(self.data)
        for each in (each for each in files if each.exists() and each.read_bytes() != files[each]):
            raise InputError(f"{each} has other rows than its Text Input. Delete it, or name another script.")
        if self.shares_rules:
            rules, text = path.with_name(f"{RULES_MODULE}.py"), rules_module()
            if path.name.lower() == rules.name:
                raise InputError(
                    f"{rules.name} is the module that scripts share. Give the script another name."
                )
            if not rules.exists():
                files[rules] = text.encode()
            elif rules.read_text(encoding="utf-8", errors="replace") != text:
                raise InputError(
                    f"{rules} has been edited, or is from another version of batchrunner. Delete it and "
                    "convert the folder's other workflows again, or add --single-file."
                )
        for each, content in (files := files | {path: self.script.encode()}).items():
            with replacing(each) as temporary:
                temporary.write_bytes(content)
        return list(files)


@restoring_stack()
def convert_workflow(
    path: StrPath, script: StrPath | None = None, *, single_file: bool = False, **given: Any
) -> Conversion:
    """For a script at this path. With none, it is one file, for the working folder."""
    path, job = Path(path).resolve(), Job.of(given, WorkflowSettings)
    here = Path(script).parent.resolve() if script else Path.cwd().resolve()
    shared = here / Path(script).name if script and not single_file else None
    document, files = open_workflow(path, job)
    files.strays = here
    arguments = Arguments(document, *answers_and_constants(document, job))
    configured = configure(document, arguments.answers, arguments.constants, as_saved=arguments.as_saved)
    checkpoint = (files.output_dir or here) / f"{path.stem}{CHECKPOINT_ENDING}"
    workflow = Workflow(graph_of(configured, job), job, files, checkpoint)
    with workflow.runner.dry(workflow.needs_rows) as reader:
        reader.scope.update(arguments.scope)
        planner, assumptions = Planner(reader, ScriptMacros()), Assumptions()
        planner.note_source = assumptions.note_source
        planner.plan(workflow.graph)
        if planner.has_requests:  # before any Test, whose failure would leave the run looking cut short
            block = Block("Say how the requests went, and fail if one has")
            planner.effects.insert(0, (block, Deferred(DOWNLOADS.finish(), "after")))
        planner.flush(final=True)
        for error in planner.unforeseen.values():
            raise error
        standalone = Standalone(workflow, reader.scope[FILES], arguments, shared)
        statements = standalone.statements(assumptions.checked(reader.statements))
    folders = {"PACKAGE": files.package, "HERE": here} if files.package else {"HERE": here}
    text = _script(path, folders, arguments.used_by(statements), statements, single_file=not shared)
    return Conversion(text, standalone.data, bool(shared), [*arguments.notes(), *job_files(workflow.graph)])


def _script(
    source: Path,
    folders: Mapping[str, Path],
    arguments: Mapping[Variable, Any],
    statements: Sequence[Statement],
    single_file: bool,
) -> str:
    library = Library()

    def rule(module: str, name: str) -> str:
        own = library.include(module, name)
        return own if single_file else f"ayx.{name}"

    expressions = Expressions(rule, folders)
    constants = "HERE = Path(__file__).parent"
    if "PACKAGE" in folders:
        constants += f"\nPACKAGE = {flat(expressions.source(call(unpack, source)))}"
    ending = f'if __name__ == "__main__":\n    {flat(expressions.source(command))}(main)\n'
    functions = Printer(expressions).functions(arguments, statements)
    calls_out = any(isinstance(each, Global) and each.spelling == PACKAGE for each in walk(list(statements)))
    header = _header(source.name, None if calls_out else library.packages)
    own = {
        "from pathlib import Path",
        "import polars as pl",
        *expressions.imports,
        *[f"import {PACKAGE}"] * calls_out,
    }
    if not single_file:
        top = [header, *library.import_lines(own, own=False), f"import {RULES_MODULE} as ayx", constants]
        return "\n\n\n".join(["\n\n".join(top), *functions, ending])
    functions = Printer(expressions, library.globals()).functions(
        arguments, statements
    )  # around the rules' names
    rules = ["# Alteryx's rules, where they are not those of Polars.", *library.definitions]
    return "\n\n\n".join(
        ["\n\n".join([header, *library.import_lines(own)]), *functions, *rules, constants, ending]
    )


def _header(name: str, packages: Collection[str] | None) -> str:
    """A script that needs batchrunner lists no `packages`: under that name, uv would fetch a stranger's."""
    title = re.sub(r"[^\w .()-]", "_", name) + ", converted from Alteryx."
    if packages is None:
        return f'"""{title} Run it with a Python that has batchrunner."""'
    lines = [line.partition(";")[0] for line in requires(PACKAGE) or []]
    bounds = {re.split(r"[^\w-]", line)[0]: line for line in reversed(lines)}
    names = sorted({"polars", *(each.replace("_", "-") for each in packages)})
    listed = ", ".join(f'"{bounds.get(each, each)}"' for each in names)
    return f'# /// script\n# requires-python = ">=3.11"\n# dependencies = [{listed}]\n# ///\n"""{title}"""'
