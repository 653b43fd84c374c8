"""The files that a text may name: a command, a script, a query, or the pieces of a computed name."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import escape, iglob
from itertools import islice, product
from pathlib import Path

_WORD = re.compile(r"""[^\s'"`=,;()<>|&\[\]]+""")
_QUOTED = re.compile(r"""(?:^|['"]|:///)([^'"\n?]+)""")
_IMPORT = re.compile(r"(?:from +\.*([\w.]*) +)?(?:import|-m) +([\w., ]+)")
_DATA = re.compile(r"(?i).*\.([ct]sv|txt|(nd)?jsonl?|parquet|arrow|ipc|feather|xlsx|(duck)?db|sqlite3?|gz)")
_MOST_MATCHES = 200


def words_in(text: str) -> set[str]:
    """With the files that `import lib.calc`, `from lib import calc` or `-m calc` may run."""
    words = {text, *_WORD.findall(text), *_QUOTED.findall(text)}
    for package, names in _IMPORT.findall(text):
        for name in ("", *names.replace(",", " ").split()):
            path = f"{package}.{name}".strip(".").replace(".", "/")
            words |= {f"{path}.py", f"{path}/__init__.py"}
    return words


class ComputedNames:
    """What code may make of its texts: a start, anything, and a data file's ending: f"rates/{id}.csv"."""

    def __init__(self, texts: Iterable[str], folder: Path) -> None:
        words = {word for text in texts for word in words_in(text) if "://" not in word}
        self._ends, self._homes = set(filter(_DATA.fullmatch, words)), {Path.cwd(), folder}
        self._starts, listing = (
            set[str](),
            cache(lambda folder: "".join(f"/{each.name}" for each in folder.iterdir())),
        )
        for home, word in product(self._homes, words - self._ends):
            with suppress(OSError, ValueError):  # most texts are no file's name
                path = home / word
                if len(word) > 2 and path not in self._homes and f"/{path.name}" in listing(path.parent):
                    self._starts.add(f"{path}{os.sep * path.is_dir()}")

    def for_any_key(self) -> Iterator[str]:
        """The working folder holds much else, so an ending alone is not enough. A dataset needs none."""
        whole = [str(Path(escape(str(home)), end)) for home, end in product(self._homes, self._ends)]
        parts = product(map(escape, self._starts), ("*", "*/", "*=*/*"), {*self._ends, ".parquet"})
        for pattern in (*whole, *map("".join, parts)):
            with suppress(ValueError):
                yield from islice(iglob(pattern, recursive=True), _MOST_MATCHES)  # noqa: PTH207

    def for_key(self, value: object) -> list[str]:
        """It may be a whole name, or the middle of one."""
        ends = [""] if _DATA.fullmatch(str(value)) else self._ends
        starts = {"", *self._starts, *(f"{home}{os.sep}" for home in self._homes)}
        return [f"{start}{value}{end}" for start, end in product(starts, ends)]
