"""Macros: each turns keys into replies, behind the contract in `model/contract.py`."""

from batchrunner.macros.base import JobMacro
from batchrunner.model.errors import InputError
from batchrunner.model.settings import REMOTES, Settings


def build_macro(settings: Settings) -> JobMacro:
    """The macro that the settings describe. Each kind is imported only if it is used."""
    if settings.url is not None:
        from batchrunner.macros.http.macro import HttpMacro

        return HttpMacro(settings)
    if settings.macro is not None:
        from batchrunner.macros.function.macro import FunctionMacro

        return FunctionMacro(settings)
    if any(getattr(settings, kind) is not None for kind in REMOTES):
        from batchrunner.macros.remote.macro import RemoteMacro

        return RemoteMacro(settings)
    raise InputError("Say what to call for each key: --url TEMPLATE, or --macro file.py:function.")
