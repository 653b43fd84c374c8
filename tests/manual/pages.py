"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    language: str
    words: list[str]  # those after the language, which a reader does not see
    text: str


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def all_blocks(page):
    found = re.findall(r"^```(\w*)([^\n]*)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)
    return [Block(language, words.split(), text) for language, words, text in found]


def blocks(page, language):
    return [block.text for block in all_blocks(page) if block.language == language]
