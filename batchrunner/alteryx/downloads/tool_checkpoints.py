"""Which checkpoint is whose. A tool keeps its own when others are added to the workflow, or taken from it."""

from collections.abc import Sequence

from batchrunner.alteryx.downloads.history import tool_of
from batchrunner.job.files import checkpoint_errors, checkpoints_of_downloads, located
from batchrunner.model.errors import InputError
from batchrunner.model.paths import CHECKPOINT_ENDING
from batchrunner.model.units import counted
from batchrunner.model.urls import Place, shown
from checkpoints import Checkpoint, Location


class ToolCheckpoints:
    def __init__(self, plain: Place, tools: Sequence[str]) -> None:
        """`tools` are the names of all the Downloads, if there are several."""
        self._plain, self._tools, self.are_several = plain, tools, len(tools) > 1

    def of(self, tool: str, *, is_first: bool) -> Place:
        owner = tool_of(located(self._plain))
        is_plain = owner == tool if owner else is_first and not self.are_several
        with checkpoint_errors():
            return self._plain if is_plain and not located(self._own(tool)).exists() else self._own(tool)

    def all(self) -> list[Location]:
        named = [self._plain, *checkpoints_of_downloads(self._plain), *map(self._own, self._tools)]
        return list(map(located, dict.fromkeys(named)))

    def refuse_renumbering(self, tool: str) -> None:
        """For an unsafe tool with no checkpoint: Designer gives a new ToolID to one that is built again."""
        for path in self.all():
            if (former := tool_of(path)) in (None, tool, *self._tools):
                continue
            with checkpoint_errors(), Checkpoint.open(path) as log:
                sent = log.count_sent()
            if sent:
                raise InputError(
                    f"it is new, and {former}, which is gone, has sent {counted(sent, 'call')}. These may be "
                    "the same calls, so they were not sent.\n"
                    f"If it is that tool with a new ToolID, rename {path} to {shown(self._own(tool))}, and "
                    "add --keep. If they are new calls, move that file to another folder."
                )

    def _own(self, tool: str) -> Place:
        stem = self._plain.name.removesuffix(CHECKPOINT_ENDING)
        return self._plain.with_name(f"{stem}.{tool}{CHECKPOINT_ENDING}")
