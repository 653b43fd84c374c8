"""A macro's output beside its keys. Its records are a typed table already, with nothing to flatten."""

from collections.abc import Mapping

import polars as pl

from batchrunner.alteryx.rules.fields import HIDDEN, ITERATION
from batchrunner.job.rows import InputRows
from batchrunner.job.shape import Shape
from batchrunner.job.table import INPUT_ROW
from batchrunner.tables.columns import as_text, folded, unique_names
from batchrunner.tables.flatten.builder import FlatTable

_STATES = ("done", "empty", "failed", "in_doubt", "pending")  # in the order of InputRows
_KEPT = {"records": _STATES[:1], "answered": _STATES[:2], "all": _STATES[:4]}
_STATE, _ERROR = f"{HIDDEN}state", f"{HIDDEN}error"


class MacroRows:
    def __init__(
        self,
        keys: pl.DataFrame | None,
        output: pl.DataFrame,
        unanswered: Mapping[int, tuple[str, str | None]],
        outdated: Mapping[int, tuple[str, str | None]],
    ) -> None:
        """`unanswered` has the state and the error of each key that lacks a reply. The `outdated` keys
        have failed too, but keep the rows of an old one.

        Only a batch macro has `keys`. Any other has one with no columns, which is done if there are rows.
        """
        if keys is None:
            keys, output = (
                pl.DataFrame(height=1),
                output.with_columns(pl.repeat(0, pl.len(), dtype=pl.UInt32).alias(ITERATION)),
            )
            unanswered, outdated = {} if output.height else {0: ("pending", None)}, {}
        self._keys, self._output = keys, output.filter(~pl.col(ITERATION).is_in(list(unanswered)))
        given, schema = set(self._output[ITERATION].unique()), {_STATE: pl.String, _ERROR: pl.String}
        troubled = {**outdated, **unanswered}
        self._has_old_rows = pl.col(ITERATION).is_in(list(outdated.keys() & given))
        each = [troubled.get(n) or ("done" if n in given else "empty", None) for n in range(keys.height)]
        self._states = pl.DataFrame(each, schema, orient="row").with_row_index(ITERATION)
        self.counts = InputRows(*(int(self._states[_STATE].eq(state).sum()) for state in _STATES))
        self.is_answered = self._states.select(self._is_kept("answered")).to_series()

    def input_rows(self, form: Shape) -> pl.Series:
        """For each row of the table, the number of its key."""
        return self._joined(form)[ITERATION]

    def errors(self) -> tuple[pl.DataFrame, pl.Series]:
        """The keys that are failed or in doubt, and whether each key is."""
        is_troubled = self._states[_STATE].is_in(["failed", "in_doubt"])
        names = unique_names([*self._keys.columns, "state", "error"])[-2:]
        why = map(pl.Series.alias, self._states[_STATE, _ERROR], names)
        return self._keys.hstack(list(why)).filter(is_troubled), is_troubled

    def table(self, form: Shape, *, numbered: bool = False) -> FlatTable:
        """As `result_table` gives it."""
        joined = self._joined(form)
        # As in any job, a field named like a key column is dropped if it says the same, and else renamed.
        table, by_name = self._keys[joined[ITERATION]], {folded(name): name for name in self._keys.columns}
        for column in joined.select(~pl.selectors.starts_with(HIDDEN)):
            if (name := by_name.get(folded(column.name))) is None:
                table = table.hstack([column])
            elif (as_text(table[name]) != as_text(column)).filter(joined[_STATE] == "done").any():
                table = table.hstack([column.alias(f"result.{column.name}")])
        ours = dict(zip(form.status_columns(table.columns), (_STATE, _ERROR), strict=False))
        ours |= {INPUT_ROW: ITERATION} if numbered else {}
        table = table.hstack([joined[column].alias(name) for name, column in ours.items()])
        return form.apply(FlatTable(table.lazy(), table.height, [], self._output.height > 0), list(ours))

    def _is_kept(self, rows: str) -> pl.Expr:
        return pl.col(_STATE).is_in(_KEPT[rows]) | self._has_old_rows

    def _joined(self, form: Shape) -> pl.DataFrame:
        kept = self._states.filter(self._is_kept(form.rows))
        return kept.join(self._output, on=ITERATION, how="left", maintain_order="left_right")
