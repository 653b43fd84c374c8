"""What has become of each key that a batch macro was run for."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from batchrunner.alteryx.fields import HIDDEN, ITERATION
from batchrunner.job.rows import InputRows
from batchrunner.tables.columns import as_text, folded, unique_names


class MacroRows:
    def __init__(
        self, keys: pl.DataFrame, output: pl.DataFrame, unanswered: Mapping[int, tuple[str, str | None]]
    ) -> None:
        """`unanswered` has the state and the error of each key, by its number, that lacks a reply."""
        self._keys, self._unanswered = keys, unanswered
        self._output = output.filter(~pl.col(ITERATION).is_in(list(unanswered)))
        self.answered = keys.height - len(unanswered)
        with_records = self._output[ITERATION].n_unique()
        states = Counter(state for state, _ in unanswered.values())
        self.counts = InputRows(with_records, self.answered - with_records, **states)

    def table(self, rows: str) -> pl.DataFrame:
        """The keys' columns and then the macro's, for the input rows that the setting `rows` asks for."""
        output, given = self._output, set(self._output[ITERATION].unique())
        left_out = [n for n, (state, _) in self._unanswered.items() if rows != "all" or state == "pending"]
        if rows != "records" and (bare := set(range(self._keys.height)).difference(given, left_out)):
            nulls = pl.DataFrame({ITERATION: list(bare)}, {ITERATION: output[ITERATION].dtype})
            output = pl.concat([output, nulls], how="diagonal").sort(ITERATION, maintain_order=True)
        table = self._after_their_keys(output)
        if rows != "all":
            return table
        states = [
            self._unanswered.get(n) or ("done" if n in given else "empty", None) for n in output[ITERATION]
        ]
        names = unique_names([*table.columns, "_state", "_error"])[-2:]
        return table.hstack(pl.DataFrame(states, dict.fromkeys(names, pl.String), orient="row"))

    def _after_their_keys(self, output: pl.DataFrame) -> pl.DataFrame:
        """As in any job, a field named like a key column is dropped if it says the same, and else renamed."""
        own = self._keys[output[ITERATION]].get_columns() if self._keys.width else []
        by_name, columns = {folded(column.name): column.name for column in own}, []
        for column in output.select(~pl.selectors.starts_with(HIDDEN)):
            if (name := by_name.get(folded(column.name))) is None:
                columns.append(column)
            elif not (
                as_text(self._keys[name][self._output[ITERATION]]) == as_text(self._output[column.name])
            ).all():
                columns.append(column.alias(f"result.{column.name}"))
        return pl.DataFrame([*own, *columns])
