"""What the settings in a job's `[alteryx_server]`, `[digdag]` and `[remote]` tables have in common."""

from collections.abc import Sequence
from typing import ClassVar, Self

from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.subtable import Subtable, Text
from batchrunner.macros.templates import Scope, Template
from batchrunner.model.errors import InputError


class RemoteTable(Subtable):
    required: ClassVar[Sequence[str]]
    required_to_submit: ClassVar[Sequence[str]]
    """A job that only follows a `job_id` does without these."""
    url: Text = ""

    @classmethod
    def within(cls, settings: RemoteSettings) -> Self:
        table = cls.read(settings)
        table.require(*cls.required, *(cls.required_to_submit if settings.job_id is None else ()))
        return table

    def constant(self, name: str, scope: Scope) -> Template:
        """A value that may hold params and environment variables, but no column."""
        template = scope.compile(getattr(self, name), f"{name} in {self.title}")
        if template.varies:
            raise InputError(
                f"In {self.title}, {name} is the same for every row, so it cannot read a column. "
                f"Give it a param: --param {scope.columns[-1]}=VALUE."
            )
        return template
