"""What a workflow and all its macros share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from batchrunner.alteryx.fed_files import FileGuard
from batchrunner.alteryx.paths import matching_files

if TYPE_CHECKING:
    from batchrunner.alteryx.downloads.session import Downloads


@dataclass
class WorkflowRun:
    folder_mappings: Mapping[str, str]
    output_dir: Path | None
    home: Path  # the folder of the file that was run
    format: str = "csv"
    verbose: bool = False
    converting: bool = False
    package: Path | None = None  # the folder that a .yxzp was unpacked into
    macro_constants: Mapping[str, str] = field(default_factory=dict)  # for the macro that --macro names
    output_names: set[Path] = field(default_factory=set)  # of all Output Data tools, perhaps with *
    redirected: dict[str, list[str]] = field(default_factory=dict)  # the folders that each name is written in
    open_downloads: "Callable[[], Downloads] | None" = None
    unseen: bool = False  # a Download has been planned, so a dry run lacks rows from here on
    starved: set[object] = field(default_factory=set)  # the tools after a Download that got no reply at all
    spared: dict[Path, str] = field(default_factory=dict)  # outputs that were left alone, and why

    @cached_property
    def guard(self) -> FileGuard:
        return FileGuard(folders=[Path(folder).absolute() for folder in self.folder_mappings.values()])

    @cached_property
    def downloads(self) -> "Downloads":
        assert self.open_downloads is not None
        return self.open_downloads()

    @property
    def has_downloads(self) -> bool:
        return "downloads" in vars(self)

    def spares(self, pattern: Path, tool: object = None) -> bool:
        """Whether an old output should stand, because this run has too little to put in its place."""
        if tool in self.starved:
            reason = "no request that feeds it was answered"
        elif self.has_downloads and self.downloads.know_less_than_before:
            reason = "it may hold more than --limit has let through"
        else:
            return False
        if pattern.exists() or matching_files(pattern):
            self.spared[pattern] = reason
        return pattern in self.spared

    def destination(self, nominal: Path, *, exists: bool) -> Path | None:
        """Where to write the file that Alteryx would write to `nominal`, whose drive may not exist here."""
        if self.output_dir:
            folders = self.redirected.setdefault(nominal.name.lower(), [])
            if (folder := str(nominal.parent).lower()) not in folders:
                folders.append(folder)
            number = folders.index(folder)  # files of one name from different folders stay apart
            return self.output_dir / (f"{nominal.parent.name}_{number + 1}" if number else "") / nominal.name
        if self.package and nominal.is_relative_to(self.package):
            return self.home / nominal.relative_to(self.package)
        return nominal if exists else None
