"""What a function is, for telling whether it has changed.

It is all that it can reach: its code, the value of each name that the code reads, and so on through every
function, class and module of the user's own, and the environment variables that these name. A library's
code is left out. What a run itself does to a value, as to a cache or a tally, is no change.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.reach import Reach
from batchrunner.macros.protocol import Identity

_left_by_runs: dict[tuple[int, str], tuple[str, str | None]] = {}
"""By a value's holder and label: as a run in this process left it, and as it was before any run."""


class Fingerprint:
    def __init__(
        self, function: Callable[..., Any], params: Mapping[str, Any], version: object, found: Credentials
    ) -> None:
        self._walk = functools.partial(Reach, function, found)
        self._is_versioned = version is not None
        walk = self._walk(with_tables=not self._is_versioned)  # under a version, only to find credentials
        walk.follow()
        self._before: dict[tuple[int, str], str | None] = {}
        for place, digest in walk.digests().items():
            left, original = _left_by_runs.get(place, (None, None))
            self._before[place] = original if digest == left else digest
        given = self._walk()
        for name, value in params.items():
            given.add(f"param {name}", name, value, function)
        given.finish()

        code = {(0, "version"): str(version)} if self._is_versioned else self._before
        self.identity = Identity()
        for (_, label), text in [*code.items(), *given.digests().items()]:
            if text is not None and (earlier := self.identity.hashed.get(label, "")) != text:
                self.identity.hashed[label] = earlier + text

    def after_calls(self) -> None:
        """Note what the calls have done to the function's values."""
        if not self._is_versioned:
            walk = self._walk()
            walk.follow()
            for place, digest in walk.digests().items():
                if digest != self._before.get(place):
                    _left_by_runs[place] = digest, self._before.get(place)
                else:
                    _left_by_runs.pop(place, None)
