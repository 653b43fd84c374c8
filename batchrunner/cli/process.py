"""What a library must not do to its host, a command may do to its own process."""

import atexit
import gc
import io
import signal
import sys


def tune_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # or the exit spends a twentieth of a second collecting garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows pipe cannot spell every name


def import_sqlite_utils_quickly() -> None:
    """It imports pandas and NumPy wherever they are installed: a third of a second, for nothing we use."""
    absent = [name for name in ("pandas", "numpy") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        import sqlite_utils  # noqa: F401
    finally:
        for name in absent:
            del sys.modules[name]
