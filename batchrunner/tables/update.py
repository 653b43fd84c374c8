"""What a merge or an append must know beside the rows."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import listing, with_text


@dataclass(frozen=True, eq=False)
class Update:
    mode: Literal["merge", "append"]
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The keys that are done, named and typed as in the output. To append, the last column is the time."""
    is_new: pl.Series = field(default_factory=pl.Series)
    """Whether the reply has come since the last write that we know of."""

    def checked(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows, if each is of one of the keys. Every merge would add any other again."""
        schema, names = rows.collect_schema(), self.keys.columns
        remedy = (
            f"With --write {self.mode}, it must leave {listing(names)} as they are. Rename with --select."
        )
        for name, dtype in self.keys.schema.items():
            if name not in schema or not _is_same_kind(schema[name], dtype):
                raise InputError(f"--sql drops or converts the column {name!r}. {remedy}")
        rows = rows.cast(self.keys.schema, strict=False)
        strays = rows.select(names).join(self.keys.lazy(), names, how="anti", nulls_equal=True).head(1)
        if len(stray := with_text(strays, unless=lambda _: False).collect(engine="streaming")):
            raise InputError(
                f"--sql gives a row with {stray.row(0, named=True)}, which is not one of the keys. {remedy}"
            )
        return rows


def _is_same_kind(one: pl.DataType, other: pl.DataType) -> bool:
    """DuckDB hands some types back as others."""
    return one.base_type() == other.base_type() or other in (pl.Categorical, pl.Enum, pl.Null)


def same_key(pair: pl.DataFrame, where: str, remedy: str) -> InputError:
    texts = with_text(pair.lazy(), unless=lambda _: False).collect()
    one, other = texts.rows() if pair.width > 1 else texts.to_series()
    return InputError(
        f"The keys {one!r} and {other!r} count as the same key {where}, so a merge could replace the rows "
        f"of either with the other's. Nothing was written. Spell them alike in the key table, or {remedy}."
    )


def among(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    return rows.join(keys.lazy(), keys.columns, how="semi", nulls_equal=True, maintain_order="left")


def without(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    return rows.join(keys, keys.columns, how="anti", nulls_equal=True)
