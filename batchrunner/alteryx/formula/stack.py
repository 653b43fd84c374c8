"""A deep formula needs more of Python's frames than the process allows, while its workflow is open."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

DEEP_STACK = 5000

_lock = threading.Lock()
_limits: list[int] = []  # as each open workflow found it


def deepen_stack() -> None:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), DEEP_STACK))


@contextmanager
def restoring_stack() -> Iterator[None]:
    """Around all the work on a workflow. The last of them to end puts the process's limit back."""
    with _lock:
        _limits.append(sys.getrecursionlimit())
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits and sys.getrecursionlimit() == DEEP_STACK:
                sys.setrecursionlimit(limit)
