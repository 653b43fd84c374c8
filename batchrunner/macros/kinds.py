"""The kinds of macro: which one some settings ask for, and building it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from batchrunner.macros.function.settings import FunctionSettings
from batchrunner.macros.http.settings import HttpSettings
from batchrunner.macros.remote.settings import REMOTES, RemoteSettings
from batchrunner.model.contract import Macro
from batchrunner.model.errors import InputError
from batchrunner.model.job import CodeSettings, MacroSettings, settings_of

if TYPE_CHECKING:
    from batchrunner.macros.base import JobMacro

MACROS = ("url", "macro", *REMOTES)
"""The settings that say what to call. A job has one of them."""


def kind_for(given: Mapping[str, Any]) -> type[MacroSettings]:
    """MacroSettings itself if they name nothing to call."""
    if (named := given.get("macro")) is not None:
        # A function's module is not run before its turn: it may read the output of an earlier step.
        may_be_a_class = (
            not isinstance(named, str | os.PathLike) or os.fspath(named).rpartition(":")[2][:1].isupper()
        )
        is_a_kind = may_be_a_class and _is_a_kind(code := _loaded(named))
        return _settings_of(code) if is_a_kind else FunctionSettings
    if given.get("url") is not None:
        return HttpSettings
    return RemoteSettings if any(given.get(name) is not None for name in REMOTES) else MacroSettings


def build_macro(settings: MacroSettings) -> "JobMacro":
    if isinstance(settings, HttpSettings) and settings.save is not None:
        from batchrunner.macros.http.save import SaveMacro

        return SaveMacro(settings)
    if isinstance(settings, HttpSettings):
        from batchrunner.macros.http.macro import HttpMacro

        return HttpMacro(settings)
    if isinstance(settings, RemoteSettings):
        from batchrunner.macros.remote.macro import RemoteMacro

        return RemoteMacro(settings)
    if not isinstance(settings, CodeSettings):
        raise InputError("Say what to call for each key: --url TEMPLATE, or --macro file.py:function.")
    if _is_a_kind(code := _loaded(settings.macro, settings.secrets)):
        from batchrunner.macros.own import OwnMacro

        return OwnMacro(code, _settings_of(code).of(settings.as_given()))
    from batchrunner.macros.function.macro import FunctionMacro

    assert isinstance(settings, FunctionSettings)
    return FunctionMacro(code, settings)


def _is_a_kind(code: Any) -> bool:
    return isinstance(code, type) and issubclass(code, Macro)


def _settings_of(kind: type[Macro]) -> type[CodeSettings]:
    settings: type[CodeSettings] = kind.Settings
    if not issubclass(settings, CodeSettings):
        raise InputError(f"In {kind.__name__}, write: class Settings(batchrunner.Macro.Settings).")
    common = settings_of(CodeSettings)
    own = {name for name, about in settings.about().items() if about != CodeSettings.about().get(name)}
    if clashes := sorted(own & {*common, *MACROS, "step", "steps"}):
        raise InputError(
            f"{kind.__name__} has a setting {clashes[0]!r}, and so has batchrunner. Give yours another name."
        )
    return settings


def _loaded(named: Any, secrets: Any = ()) -> Any:
    from batchrunner.macros.function.loading import load_function

    if not (callable(named) or isinstance(named, str | os.PathLike)):
        raise InputError(f"macro must be a function or its name, not {type(named).__name__}.")
    return named if callable(named) else load_function(os.fspath(named), secrets)
