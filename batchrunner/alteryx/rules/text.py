"""Alteryx's functions of text. To ignore case is to compare Unicode's lower case, in no language's manner."""

from collections.abc import Callable
from functools import lru_cache

import polars as pl

from batchrunner.alteryx.rules.elementwise import elementwise, in_python, per_distinct

LONGEST_TEXT = 2**31 - 1


def lowered_pair(text: pl.Expr, target: pl.Expr | str) -> tuple[pl.Expr, pl.Expr]:
    """For a search. A capital sigma has two lower cases, and a part of a word may get the other one."""
    whole, part = (
        text.str.to_lowercase(),
        (pl.lit(target) if isinstance(target, str) else target).str.to_lowercase(),
    )
    if isinstance(target, str) and target.isascii():
        return whole, pl.lit(target.lower())
    return whole.str.replace_all("ς", "σ", literal=True), part.str.replace_all("ς", "σ", literal=True)


def contains(text: pl.Expr, target: pl.Expr | str) -> pl.Expr:
    """Whatever their case."""
    whole, part = lowered_pair(text, target)
    return whole.str.contains(part, literal=True)


def starts_with(text: pl.Expr, target: pl.Expr | str) -> pl.Expr:
    """Whatever their case."""
    whole, part = lowered_pair(text, target)
    return whole.str.starts_with(part)


def ends_with(text: pl.Expr, target: pl.Expr | str) -> pl.Expr:
    """Whatever their case."""
    whole, part = lowered_pair(text, target)
    return whole.str.ends_with(part)


@elementwise
def search_if(
    ignore_case: pl.Expr, search: Callable[..., pl.Expr], text: pl.Expr, target: pl.Expr
) -> pl.Expr:
    """One of the three searches above, which ignores case only in some rows."""
    exact = getattr(text.str, search.__name__)(target, **{"literal": True} if search is contains else {})
    return pl.when(ignore_case).then(search(text, target)).otherwise(exact)


def equals(text: pl.Expr, other: str) -> pl.Expr:
    """Whatever their case. For ASCII, a pattern spares a lower-case copy."""
    if not other.isascii() or len(other) > 1000:
        return text.str.to_lowercase().eq_missing(pl.lit(other).str.to_lowercase())
    letters = ("(?u:k)" if each == "k" else f"\\x{ord(each):02x}" for each in other.lower())  # or Kelvin's K
    return text.str.contains(f"(?i-u)^{''.join(letters)}$").fill_null(False)


@elementwise
def join_texts(*texts: pl.Expr) -> pl.Expr:
    """Text plus null is the text."""
    some = pl.any_horizontal(text.is_not_null() for text in texts)
    return pl.when(some).then(pl.concat_str(texts, ignore_nulls=True))


@elementwise
def is_lower_case(text: pl.Expr) -> pl.Expr:
    return (text == text.str.to_lowercase()) & (text != text.str.to_uppercase())


@elementwise
def is_upper_case(text: pl.Expr) -> pl.Expr:
    return (text == text.str.to_uppercase()) & (text != text.str.to_lowercase())


def spells_integer(text: pl.Expr) -> pl.Expr:
    return text.str.contains(r"^\s*[-+]?[0-9]+\s*$")


@elementwise
def find_string(text: pl.Expr, target: pl.Expr) -> pl.Expr:
    """Its place from 0, or -1."""
    in_bytes = text.str.find(target, literal=True)
    is_wide = (text.str.len_bytes() != text.str.len_chars()) & (in_bytes > 0)
    before = text.str.splitn(target, 2).struct.field("field_0").str.len_chars()
    return pl.when(is_wide).then(before).otherwise(in_bytes).cast(pl.Int64).fill_null(-1)


@elementwise
def find_nth(text: pl.Expr, target: pl.Expr, instance: pl.Expr) -> pl.Expr:
    pieces, count = (
        text.str.split(target),
        instance.round(0, "half_away_from_zero").cast(pl.Int64, strict=False),
    )
    before = pieces.list.head(count.fill_null(0).clip(0)).list.join(target).str.len_chars().cast(pl.Int64)
    return pl.when((target != "") & (count >= 1) & (count < pieces.list.len())).then(before).otherwise(-1)


def character_count(count: pl.Expr) -> pl.Expr:
    """A count that is negative or null takes all."""
    return pl.when(count >= 0).then(count.cast(pl.Int64)).otherwise(LONGEST_TEXT).clip(0, LONGEST_TEXT)


@elementwise
def left(text: pl.Expr, count: pl.Expr) -> pl.Expr:
    return text.str.head(character_count(count))


@elementwise
def right(text: pl.Expr, count: pl.Expr) -> pl.Expr:
    return text.str.tail(character_count(count))


@elementwise
def substring(text: pl.Expr, start: pl.Expr, count: pl.Expr | None = None) -> pl.Expr:
    first = start.cast(pl.Int64).fill_null(0).clip(0, LONGEST_TEXT)
    return text.str.slice(first, None if count is None else character_count(count))


def literal_text(text: pl.Expr) -> str | None:
    """If it is the same in every row."""
    return pl.select(text).item() if text.meta.is_literal() else None


@elementwise
def replace_characters(text: pl.Expr, characters: pl.Expr, replacement: pl.Expr) -> pl.Expr:
    """Each of the characters becomes the first of the replacement."""
    old, new = literal_text(characters), literal_text(replacement)
    if old and new is not None:
        return text.str.replace_many(sorted(set(old)), [new[:1]] * len(set(old)))
    arguments = text, characters.fill_null(""), replacement.fill_null("").str.head(1)
    return in_python(lambda each, old, new: each.translate(translation(old, new)), pl.String, *arguments)


@lru_cache(maxsize=1024)
def translation(characters: str, replacement: str) -> dict[int, int | str | None]:
    """With every ASCII character, since a missing one costs `translate` an exception."""
    return {n: n for n in range(128)} | dict.fromkeys(map(ord, characters), replacement or None)


@elementwise
def get_part(text: pl.Expr, delimiters: pl.Expr, index: pl.Expr) -> pl.Expr:
    """Each character of `delimiters` is one."""
    if len(literal_text(delimiters) or "") != 1:
        text, delimiters = replace_characters(text, delimiters, delimiters), delimiters.str.head(1)
    return item_or_blank(text.str.split(delimiters), index)


@elementwise
def item_or_blank(texts: pl.Expr, index: pl.Expr) -> pl.Expr:
    item = texts.list.get(index.cast(pl.Int64), null_on_oob=True)
    return pl.when(texts.is_not_null()).then(pl.when(index >= 0).then(item).fill_null(""))


def get_left(text: pl.Expr, delimiters: pl.Expr | str) -> pl.Expr:
    return get_part(text, delimiters, 0)


@elementwise
def get_right(text: pl.Expr, delimiters: pl.Expr) -> pl.Expr:
    return text.str.slice(get_left(text, delimiters).str.len_chars() + 1)


def get_word(text: pl.Expr, index: pl.Expr | int) -> pl.Expr:
    return item_or_blank(text.str.extract_all(r"[^ \t\n\r\f]+"), index)


def count_words(text: pl.Expr) -> pl.Expr:
    return text.str.count_matches(r"[^ \t\n\r\f]+").fill_null(0)


def title_case(text: pl.Expr) -> pl.Expr:
    """Only white space starts a new word: O'neil, Word-word."""

    def of_words(value: pl.Expr) -> pl.Expr:
        word = pl.element().str.head(1).str.to_uppercase() + pl.element().str.slice(1).str.to_lowercase()
        return value.str.extract_all(r"\S+|\s+").list.eval(word).list.join("")

    return per_distinct(text, of_words, pl.String)


def trim(text: pl.Expr) -> pl.Expr:
    """A no-break space stays."""
    return text.str.strip_chars(" \t\n\r")


def trim_left(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars_start(" \t\n\r")


def trim_right(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars_end(" \t\n\r")


@elementwise
def padding(text: pl.Expr, length: pl.Expr, filler: pl.Expr) -> pl.Expr:
    missing = (length.cast(pl.Int64).clip(0, LONGEST_TEXT) - text.str.len_chars()).clip(0)
    run = pl.lit("").str.pad_start(missing, " ").str.split(" ").list.join(filler.str.head(1))
    return pl.when(missing == 0).then(pl.lit("")).otherwise(run)


@elementwise
def pad_left(text: pl.Expr, length: pl.Expr, filler: pl.Expr) -> pl.Expr:
    return padding(text, length, filler) + text


@elementwise
def pad_right(text: pl.Expr, length: pl.Expr, filler: pl.Expr) -> pl.Expr:
    return text + padding(text, length, filler)


@elementwise
def replace_text(text: pl.Expr, target: pl.Expr, replacement: pl.Expr) -> pl.Expr:
    """Null counts as empty."""
    whole = text.fill_null("")
    return (
        pl.when(target != "")
        .then(whole.str.split(target).list.join(replacement.fill_null("")))
        .otherwise(whole)
    )


@elementwise
def replace_first(text: pl.Expr, target: pl.Expr, replacement: pl.Expr) -> pl.Expr:
    parts = text.str.splitn(target, 2)
    replaced = parts.struct.field("field_0") + replacement.fill_null("") + parts.struct.field("field_1")
    return pl.when(target != "").then(replaced).fill_null(text)


def strip_quotes(text: pl.Expr) -> pl.Expr:
    return text.str.replace(r"""(?s)^"(.*)"$|^'(.*)'$""", "${1}${2}")


@elementwise
def span_of(text: pl.Expr, characters: pl.Expr) -> pl.Expr:
    """How many characters at the start are among these."""
    return text.str.len_chars() - text.str.strip_chars_start(characters.fill_null("")).str.len_chars()


@elementwise
def span_without(text: pl.Expr, characters: pl.Expr) -> pl.Expr:
    return pl.when(characters != "").then(get_left(text, characters)).otherwise(text).str.len_chars()


@elementwise
def without_accents(text: pl.Expr) -> pl.Expr:
    """In lower case."""
    wide = pl.when(text.str.len_bytes() != text.str.len_chars()).then(text)
    plain = wide.str.normalize("NFD").str.replace_all(r"\pM", "").str.normalize("NFC")
    return plain.fill_null(text).str.to_lowercase()


@elementwise
def add_paths(folder: pl.Expr, name: pl.Expr) -> pl.Expr:
    parts = folder.str.strip_chars_end("\\/"), pl.lit("\\"), name.str.strip_chars_start("\\/")
    return pl.concat_str(parts, ignore_nulls=True)


def file_folder(path: pl.Expr) -> pl.Expr:
    return path.str.extract(r"^(.*[\\/]|)").str.head(-1)


def file_extension(path: pl.Expr) -> pl.Expr:
    return path.str.extract(r"(\.[^.\\/]*|)$")


def file_stem(path: pl.Expr) -> pl.Expr:
    return path.str.extract(r"([^\\/]*?)(?:\.[^.\\/]*)?$")


def reversed_text(text: pl.Expr) -> pl.Expr:
    """Character by character. Polars' own keeps CR LF in its order, and an accent after its letter."""

    def of_batch(batch: pl.Series) -> pl.Series:
        whole = batch.fill_null("").str.join("\0")  # one long text is far quicker than many
        parts = pl.Series([whole.item()[::-1]]).str.split("\0").item()
        if len(parts) != len(batch):
            return pl.Series([each and each[::-1] for each in batch], dtype=pl.String)
        return parts.reverse().zip_with(batch.is_not_null(), batch)  # type: ignore[no-any-return]

    return text.map_batches(of_batch, pl.String, is_elementwise=True)
