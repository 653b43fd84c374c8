"""Every call in flight needs a socket, and a process may hold only so many."""

import asyncio
import contextlib
import sys

_RESERVE = 96
"""For the checkpoint, the libraries' own files and sockets that are still closing."""
_LEAST_SHARE = 8  # a limit too low for that reserve still gives calls one file in so many
_SELECT = 512
LIMIT = "what this event loop can watch" if sys.platform == "win32" else "the limit on open files (ulimit -n)"


def affordable_concurrency(wanted: int) -> int:
    """Raise the open-file limit as far as is needed and allowed, and say what fits under it."""
    if sys.platform == "win32":  # where only select() has a limit, and Jupyter chooses the loop that uses it
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            return min(wanted, _SELECT - _RESERVE) if isinstance(loop, asyncio.SelectorEventLoop) else wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted + _RESERVE:
        return wanted
    with contextlib.suppress(ValueError, OSError):
        raised = wanted + _RESERVE if hard == resource.RLIM_INFINITY else min(hard, wanted + _RESERVE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return min(wanted, max(soft - _RESERVE, soft // _LEAST_SHARE, 1))
