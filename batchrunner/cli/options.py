"""Flags, made from the settings."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import click

from batchrunner.model.errors import InputError
from batchrunner.model.settings import About


class SettingOption(click.Option):
    def __init__(self, about: About) -> None:
        self.about, form = about, about.kind.form
        # A flag that is off by default needs no way to say so.
        flag = (
            f"{about.flag}/--no-{about.flag[2:]}"
            if form == "flag" and about.default is not False
            else about.flag
        )
        super().__init__(
            [*filter(None, [about.short]), flag, about.name],
            type={"N": int, "NUMBER": float}.get(about.kind.metavar),
            is_flag=form == "flag",
            default=None,
            multiple=form in ("list", "pairs"),
            metavar=about.kind.metavar or None,
            help=help_for(about),
        )

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        """As a job file would give it, or None."""
        value = super().process_value(ctx, value)
        return (
            None if value == () else _pairs(self.about, value) if self.about.kind.form == "pairs" else value
        )


def help_for(about: About) -> str:
    has_default = about.kind.form == "value" and isinstance(about.default, str | int | float)
    shown = f" Default: {about.default}." if has_default else ""
    return (about.help + shown + (" Repeatable." if about.kind.form in ("list", "pairs") else "")).strip()


def options_for(settings: Iterable[About]) -> list[click.Parameter]:
    return [SettingOption(about) for about in settings if about.kind.form != "table"]


def given_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _pairs(about: About, texts: Collection[str]) -> dict[str, str]:
    shape = about.kind.metavar
    pairs = [text.partition("=" if "=" in shape else ":") for text in texts]
    if not all(key.strip() and mark for key, mark, _ in pairs):
        raise InputError(f"{about.flag} takes {shape}.")  # the value is not shown: it may be a credential
    return {key.strip(): value.strip() if mark == ":" else value for key, mark, value in pairs}
