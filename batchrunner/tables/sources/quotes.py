"""Quotes that do not follow the CSV standard: stray ones, and those escaped with a backslash."""

import re


def standardised(text: str, delimiter: str, quotes: str | None) -> str:
    """The text with standard quoting, in which a quote within quotes is doubled."""
    stop = re.escape(delimiter)
    start = rf"(?<![^\n{stop}])"
    if quotes == "none":
        return re.sub(rf'{start}[^\n{stop}"]*"[^\r\n{stop}]*', lambda cell: quoted(cell[0].strip()), text)
    if quotes == "backslash":
        cells = re.compile(rf'{start}[^\S\n{stop}]*"((?:[^"\\]|\\.)*+)"', re.DOTALL)
        return cells.sub(lambda cell: quoted(re.sub(r'\\(["\\])', r"\1", cell[1])), text)
    return text


def quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"'


def fault_of(cell: str, *, is_settled: bool) -> str | None:
    """What is wrong with a cell that starts with a quote but is not in quotes, unless it is plainly text."""
    if '\\"' in cell and not is_settled:
        return (
            'has \\" within quotes. If that stands for a quote, say --quotes backslash. '
            "If quotes and backslashes are ordinary characters in this file, say --quotes none."
        )
    if cell.count('"') % 2:
        return (
            "opens a quote and never closes it. Correct it. Or say --quotes none if quotes are ordinary "
            'characters in this file, or --quotes backslash if it writes them as \\".'
        )
    return None


def swallows_rows(row: list[str | None], lines: list[str], delimiter: str, width: int) -> bool:
    """Whether a row of several `lines` is likelier several rows, two of which have a stray quote."""
    if sum(line.count('"') for line in lines) != 2:  # whatever wrote it knows how to quote
        return False
    cell = next(cell for cell in row if cell and "\n" in cell)
    if delimiter == "\t":  # which a value seldom holds
        return "\t" in cell
    is_prose = f"{delimiter} " in cell
    counts = {line.count(delimiter) for line in lines if line.strip()}
    return delimiter in cell and not is_prose and counts == {width - 1}
