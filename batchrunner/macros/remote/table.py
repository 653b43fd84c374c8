"""What the settings in a job's `[alteryx_server]`, `[digdag]` and `[remote]` tables have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.templates import Scope, Template
from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.job import settings_of
from batchrunner.model.settings import Kind, Settings

Text = Annotated[str, Kind("TEXT", "text", holds=bool)]
"""Empty only where it was left out."""


class RemoteTable(Settings):
    title: ClassVar[str]
    required: ClassVar[Sequence[str]]
    required_to_submit: ClassVar[Sequence[str]]
    """A job that only follows a `job_id` does without these."""
    url: Text = ""

    @classmethod
    def within(cls, settings: RemoteSettings) -> Self:
        about, own = cls.about(), {}
        for name, value in getattr(settings, cls.title.strip("[]")).items():
            if name not in about:
                if name in settings_of(RemoteSettings):
                    raise InputError(f"{name} is a setting of the job. Move it above the line {cls.title}.")
                advice = did_you_mean(name.lower(), about) or f" It has: {', '.join(about)}."
                raise InputError(f"{cls.title} has no setting {name!r}.{advice}")
            if about[name].type is Text and not isinstance(value, bool | Mapping | list | None):
                value = str(value)  # as in priority = 2
            if value is not None:
                in_table = replace(about[name], name=f"In {cls.title}, {name}", is_private=True)
                own[name] = in_table.checked(value)
        table = cls(**own)
        table.require(*cls.required, *(cls.required_to_submit if settings.job_id is None else ()))
        return table

    def require(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise InputError(f'{self.title} needs {name}. Add the line {name} = "..." to it.')

    def constant(self, name: str, scope: Scope) -> Template:
        """A value that may hold params and environment variables, but no column."""
        template = scope.compile(getattr(self, name), f"{name} in {self.title}")
        if template.varies:
            raise InputError(
                f"In {self.title}, {name} is the same for every row, so it cannot read a column. "
                f"Give it a param: --param {scope.columns[-1]}=VALUE."
            )
        return template
