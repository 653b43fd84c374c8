"""The `[alteryx_server]`, `[digdag]` or `[remote]` table of a job."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.templates import Scope, Template
from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.job import WithParams, settings_of
from batchrunner.model.settings import as_typed


class RemoteTable:
    def __init__(self, settings: RemoteSettings, kind: str, names: Collection[str]) -> None:
        self.title = f"[{kind}]"
        self._values: Mapping[str, Any] = getattr(settings, kind)
        for name in self._values.keys() - set(names):
            if name in settings_of(RemoteSettings):
                raise InputError(f"{name} is a setting of the job. Move it above the line {self.title}.")
            advice = did_you_mean(name.lower(), names) or f" It has: {', '.join(names)}."
            raise InputError(f"{self.title} has no setting {name!r}.{advice}")

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def text(self, name: str) -> str | None:
        value = self.get(name)
        if isinstance(value, Mapping | list | bool) or value == "":
            raise InputError(f"In {self.title}, {name} must be text.")
        return None if value is None else as_typed(value)

    def required(self, name: str) -> str:
        if (value := self.text(name)) is None:
            raise InputError(f'{self.title} needs {name}. Add the line {name} = "..." to it.')
        return value

    def flag(self, name: str) -> bool:
        if not isinstance(value := self._values.get(name, False), bool):
            raise InputError(f"In {self.title}, {name} must be true or false.")
        return value

    def names(self, name: str) -> list[str]:
        value = self._values.get(name, [])
        if not (isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)):
            raise InputError(f'In {self.title}, {name} must be a list of names, as in ["prepare"].')
        return list(value)

    def pairs(self, name: str) -> dict[str, str] | None:
        if (value := self.get(name)) is None:
            return None
        replace(WithParams.about()["params"], name=f"In {self.title}, {name}").checked(value)
        return {entry: as_typed(item) for entry, item in value.items()}

    def constant(self, name: str, scope: Scope, *, required: bool = False) -> Template:
        """A value that may hold params and environment variables, but no column. Empty if it is absent."""
        text = self.required(name) if required else self.text(name) or ""
        template = scope.compile(text, f"{name} in {self.title}")
        if template.varies:
            raise InputError(
                f"In {self.title}, {name} is the same for every row, so it cannot read a column. "
                f"Give it a param: --param {scope.columns[-1]}=VALUE."
            )
        return template
