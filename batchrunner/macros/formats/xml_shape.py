"""One shape for the XML of all replies. A single reply cannot show that an element may repeat."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import msgspec

from batchrunner.macros.signs.elements import TEXT
from batchrunner.tables.flatten.builder import MEMORY_BYTES, ReplyChunk
from batchrunner.tables.replies import parse


class _Place:
    """A path in the documents, and what has stood there."""

    def __init__(self) -> None:
        self.repeats = self.stands_alone = self.has_text = False
        self.children: defaultdict[str, _Place] = defaultdict(_Place)
        self.uneven: dict[str, _Place] = {}
        """The children at or below which the documents differ."""

    def learn(self, values: list[Any]) -> bool:
        """Say whether the documents so far differ, here or below."""
        types = set(map(type, values))
        self.stands_alone |= bool(types - {list})
        if list in types:
            self.repeats = True
            values = [item for each in values for item in (each if type(each) is list else [each])]
            types = set(map(type, values))
        self.has_text |= str in types
        found = defaultdict(list)
        for each in values if dict in types else ():
            for name, value in each.items() if type(each) is dict else ():
                found[name].append(value)
        for name, inner in found.items():
            if self.children[name].learn(inner):
                self.uneven[name] = self.children[name]
        return bool(self.uneven or (self.repeats and self.stands_alone) or (self.has_text and self.children))

    def fitted(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self._item, value))
        return [self._item(value)] if self.repeats and value is not None else self._item(value)

    def _item(self, value: Any) -> Any:
        if type(value) is str and self.children:
            return {TEXT: value} if value.strip() or TEXT in self.children else {}
        for name, child in self.uneven.items() if type(value) is dict else ():
            if name in value:
                value[name] = child.fitted(value[name])
        return value


def in_one_shape(chunks: Iterable[ReplyChunk], scratch: Path) -> Iterator[ReplyChunk]:
    """What is a list in any reply is one in all, and text is `#text` where any reply has more beside it."""
    root, rows = _Place(), []
    with SpooledTemporaryFile(MEMORY_BYTES, dir=str(scratch)) as spool:  # or the XML would be parsed twice
        for chunk in chunks:
            root.learn(parse(chunk.replies))
            rows.append(chunk.rows)
            pickle.dump(chunk.replies, spool)
        spool.seek(0)
        for each in rows:
            replies = pickle.load(spool)
            if root.uneven:
                replies = [msgspec.json.encode(root.fitted(document)) for document in parse(replies)]
            yield ReplyChunk(each, replies)
