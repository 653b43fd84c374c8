"""Give a plan's statements what a run would provide, so that they stand alone in a script."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from batchrunner.alteryx.code import (
    Alias,
    Apply,
    Code,
    Global,
    Member,
    P,
    Variable,
    call,
    children,
    rebuilt,
)
from batchrunner.alteryx.plan import DOWNLOADS, FILES, STARTED, Block, Statement
from batchrunner.alteryx.planning.requests import requests_of
from batchrunner.alteryx.rules.files import Files
from batchrunner.alteryx.rules.paths import temp_folder
from batchrunner.alteryx.rules.program import now
from batchrunner.alteryx.rules.reading import read_rows
from batchrunner.alteryx.script.arguments import Arguments
from batchrunner.alteryx.script.functions import variables_in
from batchrunner.alteryx.workflow import Workflow

MAX_INLINE = 220  # characters of a Text Input that stays in the script


@dataclass
class Standalone:
    workflow: Workflow
    scratch: Files  # where the dry run had its files
    arguments: Arguments
    script: Path | None  # beside which larger Text Inputs go; None for a single file
    data: dict[Path, bytes] = field(default_factory=dict)

    def statements(self, planned: Sequence[Statement]) -> list[Statement]:
        used, first = set(variables_in(list(planned))), Block("What the tools share")
        makers = {STARTED: lambda: call(now), FILES: self._files, DOWNLOADS: self._downloads}
        opening = [
            Statement(first, make(), variable) for variable, make in makers.items() if variable in used
        ]
        return [self._settled(each, each.block) for each in (*opening, *planned)]

    def _files(self) -> Code:
        files, scratch = self.workflow.files, self.scratch
        needed = (
            each
            for each in scratch.guard.needed
            if each in scratch.nominals or each.parent != scratch.output_dir
        )
        return call(
            Files,
            files.folder,
            mappings={name: Global("str", str)(Path(to).absolute()) for name, to in files.mappings.items()},
            output_dir=files.output_dir,
            needed=[
                each.relative_to(files.folder).as_posix() if each.is_relative_to(files.folder) else each
                for each in dict.fromkeys(map(self._real, needed))
            ],
            written={nominal: to for nominal, to in scratch.written.items() if nominal != self._real(to)},
            package=files.package,
            home=files.package and files.home,
            strays=files.strays
            if any(each.parent.name and not each.is_absolute() for each in scratch.nominals.values())
            else None,
        )

    def _downloads(self) -> Code:
        """It is told the constants, in case one is a credential; and the script, which builds its POSTs."""
        workflow, params = self.workflow, dict[str, Any]()
        for name, value in workflow.constants():
            kind, _, own = name.partition(".")
            if (
                kind in ("user", "question")
                and isinstance(text := getattr(value, "value", value), str)
                and text
            ):
                params[f"{len(params)}_{own}" if own in params else own] = getattr(value, "code", value)
        options: dict[str, Any] = {"tools": workflow.download_names} if len(workflow.downloads) > 1 else {}
        options |= {"params": params} if params else {}
        if any("recipe" in requests_of(site).facts for site in workflow.downloads):
            options["script"] = Global("__file__", None)
        return Global("batchrunner", None).Downloads(workflow.checkpoint, **options)

    def _settled(self, code: Any, block: Block) -> Any:
        """With the script's own paths, the values of fixed parameters, and typed rows as code."""
        match code:
            case Statement():
                block = code.block
            case Path():
                return self._movable(self._real(code))
            case Variable():
                return self.arguments.settled(code)
            case Apply(function=Member(attribute="lazy", owner=Alias(code=pl.DataFrame() as frame))):
                return self._rows(frame, block)
            case dict():
                code = (
                    {self._settled(key, block): value for key, value in code.items()}
                    if any(isinstance(key, Path) for key in code)
                    else code
                )
        return rebuilt(code, [self._settled(each, block) for each in children(code)])

    def _movable(self, path: Path) -> Any:
        """A file in %temp% stays there, wherever the script goes."""
        files, temp = self.workflow.files, Path(temp_folder())
        ours = [each for each in (files.folder, files.home, files.strays, files.output_dir) if each]
        if not path.is_relative_to(temp) or temp in (path, *ours):
            return path
        inside = path.relative_to(temp)
        is_ours = any(each.is_relative_to(temp / inside.parts[0]) for each in ours)
        return path if is_ours else Global("Path", Path)(call(temp_folder), inside.as_posix())

    def _real(self, path: Path) -> Path:
        nominal = self.scratch.nominals.get(path)
        return path if nominal is None else self.workflow.files.place(nominal)

    def _rows(self, frame: pl.DataFrame, block: Block) -> Code:
        columns = frame.to_dict(as_series=False)
        guessed = pl.DataFrame(columns).schema
        overrides = {name: dtype for name, dtype in frame.schema.items() if guessed[name] != dtype}
        if self.script and len(f"{columns}{overrides}") > MAX_INLINE:
            types = {name: dtype for name, dtype in frame.schema.items() if dtype != pl.String}
            content = frame.write_csv(datetime_format="%Y-%m-%d %H:%M:%S").encode()
            if read_rows(io.BytesIO(content), types).collect().equals(frame):
                stem = f"{self.script.stem}.tool_" + "_".join(re.findall(r"Tool (\d+)", str(block)))
                names = (f"{stem}{f'.{n}' * bool(n)}.csv" for n in range(len(self.data) + 1))
                paths = map(self.script.with_name, names)
                return call(
                    read_rows, next(p for p in paths if self.data.setdefault(p, content) == content), types
                )
        return P.LazyFrame(columns, **{"schema_overrides": overrides} if overrides else {})
