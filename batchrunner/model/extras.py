"""Libraries that the plain install goes without."""

import sys
from importlib.util import find_spec

from batchrunner.model.errors import InputError
from batchrunner.model.units import quoted


def require(extra: str, *libraries: str, by: str) -> None:
    """Refuse what needs an extra that is missing. Each library has one name for pip and for import.

    The command names the libraries and not the extra, so it works wherever batchrunner came from.
    """
    if missing := [name for name in libraries if find_spec(name) is None]:
        python = quoted(sys.executable)  # what uv installs has no pip
        install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        raise InputError(
            f"{by} needs batchrunner's extra [{extra}]. Install it with: {install} {' '.join(missing)}"
        )
