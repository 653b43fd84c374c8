"""Run the user's SQL in DuckDB, with params as bound values."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.tables.columns import folded, listing, unique_names
from batchrunner.tables.disk import stopping_on_a_full_disk, write_parquet
from batchrunner.tables.scratch import Scratch

if TYPE_CHECKING:
    import duckdb

_PLACEHOLDER = re.compile(r"(?<!\\[pPx])\{([^\W\d][\w-]*)\}")  # but not a regular expression's \p{Greek}
_TOKEN = re.compile(
    rf"""  --[^\n]* | /\*.*?\*/ | "[^"]*" | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | \be'(?:[^'\\]|\\.|'')*'
         | (?:\b(?P<type>date|time|timestamp|timestamptz|interval)\s*)? '(?P<text>(?:[^']|'')*)'
         | (?P<bare>{_PLACEHOLDER.pattern})""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_BEFORE_A_FILE = re.compile(
    r"\b((?P<clause>from|join|attach)|(?P<reader>read_\w+|\w+_scan)\s*\(\s*(?P<list>\[[^]]*)?)\s*$",
    re.IGNORECASE,
)
_GIVE_A_TABLE = ("SELECT", "MULTI", "CALL")  # MULTI is PIVOT
# Through Parquet, the sum of integers would come back as a float, and the others as bytes.
_PORTABLE = {"HUGEINT": "DECIMAL(38,0)", "UHUGEINT": "DECIMAL(38,0)"} | dict.fromkeys(
    ["UUID", "INTERVAL", "JSON", "BIGNUM", "BIT", "TIME WITH TIME ZONE"], "VARCHAR"
)


def connect(database: Path | str = ":memory:", **config: Any) -> "duckdb.DuckDBPyConnection":
    """A DuckDB connection that downloads nothing of its own accord."""
    import duckdb

    return duckdb.connect(str(database), config={"autoinstall_known_extensions": False, **config})


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def read_parquet(path: Path) -> str:
    """SQL that reads this one file, whatever its folders are called."""
    return f"read_parquet({_literal(glob.escape(str(path)))}, hive_partitioning = false)"


def _plain_path(folder: Path, link: Path) -> Path:
    """The folder, by way of a link if DuckDB would read a meaning into its path.

    It makes a column of year=2024, and splits its search path at commas.
    """
    if not re.search("[=,]", str(folder)):
        return folder
    with contextlib.suppress(OSError):
        if sys.platform == "win32":  # where anyone may make a junction, and few a link
            import _winapi

            _winapi.CreateJunction(str(folder), str(link))
        else:
            link.symlink_to(folder)
    if link.exists() and link.samefile(folder):
        return link
    if "=" in str(folder):
        raise InputError(
            f"SQL would make a column of the = in {folder}. Move the job to a folder without one."
        )
    return folder


def query(
    sql: str,
    *,
    tables: Mapping[str, pl.LazyFrame],
    params: Mapping[str, str],
    folder: Path,
    setting: str = "--sql",
) -> pl.LazyFrame:
    """The result of the last statement in `sql`. Files that it names are found from `folder`.

    Tables pass both ways as Parquet files, which needs neither PyArrow nor room in memory.
    """
    import duckdb

    scratch, folder = Scratch(), folder.resolve()
    answer, home = scratch.path / "answer.parquet", _plain_path(folder, scratch.path / "folder")
    sql, values = _bind(sql, params, home, setting)
    spill = str(answer.with_name("spill"))
    try:
        with stopping_on_a_full_disk(f"the result of {setting}"), connect(temp_directory=spill) as connection:
            connection.execute("SET file_search_path = $1", [str(home)])
            for number, (name, frame) in enumerate(tables.items()):
                write_parquet(frame, path := answer.with_name(f"{number}.parquet"), compression="lz4")
                connection.execute(f"CREATE VIEW {quoted(name)} AS FROM {read_parquet(path)}")
            statements = _statements(connection, sql, setting)
            for statement in statements:
                used = {name: value for name, value in values.items() if f"${name}" in statement.query}
                if statement is statements[-1]:
                    result = connection.sql(_without_end(statement.query), params=used or None)
                    sums = [index for index, dtype in enumerate(result.types) if str(dtype) == "HUGEINT"]
                    write_portable(result, answer)
                else:
                    connection.execute(statement.query, used or None)
    except duckdb.Error as error:
        why = _about_empty(tables) if isinstance(error, duckdb.BinderException) else ""
        raise InputError(f"{setting} failed. {str(error).replace(str(home), str(folder))}{why}") from error

    def hold(batch: pl.DataFrame, _: object = scratch) -> pl.DataFrame:
        """Keep the folder, which is removed once the last frame that reads from it has gone."""
        return batch

    rows = pl.scan_parquet(answer, glob=False, hive_partitioning=False)
    if home != folder:  # the link's name, as in DuckDB's column filename, differs from run to run
        rows = rows.with_columns(pl.col(pl.String).str.replace_all(str(home), str(folder), literal=True))
    for column in map(pl.nth, sums):  # DuckDB adds integers up in 128 bits, which few sums need
        if rows.select((column.abs() < 2**63).all()).collect().item():
            rows = rows.with_columns(column.cast(pl.Int64))
    return rows.map_batches(hold, streamable=True, projection_pushdown=True, slice_pushdown=True)


def _statements(connection: "duckdb.DuckDBPyConnection", sql: str, setting: str) -> list["duckdb.Statement"]:
    statements = connection.extract_statements(sql)
    if not statements or statements[-1].type.name not in _GIVE_A_TABLE:
        raise InputError(f"{setting} gives no table. End it with a SELECT.")
    return statements


def _without_end(statement: str) -> str:
    """Without its semicolon and the comments after that, which DuckDB cannot nest in a further query."""
    masked = _TOKEN.sub(lambda token: " " * len(token[0]), statement)
    return statement[: len(masked.partition(";")[0])]


def _about_empty(tables: Mapping[str, pl.LazyFrame]) -> str:
    """Why a column may be missing through no fault of the query."""
    return "".join(
        f"\nThe table {name} has no rows, and only records bring the columns of a reply. To have them all "
        "the same, list them in the select that makes that table, and declare their types."
        for name, frame in tables.items()
        if frame.head(1).collect().is_empty()
    )


def check_query(
    sql: str, *, params: Mapping[str, str], folder: Path, setting: str, tables: Collection[str]
) -> None:
    """Refuse what is wrong whatever the tables hold: bad syntax, a param with no value, an unknown table."""
    import duckdb

    sql = _bind(sql, params, folder.resolve(), setting)[0]
    try:
        with connect(enable_external_access=False) as connection:
            if len(_statements(connection, sql, setting)) == 1:  # or an earlier one may make tables
                _check_tables(connection, sql, tables)
    except duckdb.Error as error:
        raise InputError(f"{setting} is not valid SQL. {error}") from error


def _check_tables(connection: "duckdb.DuckDBPyConnection", sql: str, tables: Collection[str]) -> None:
    import duckdb

    for name in tables:
        connection.execute(f"CREATE VIEW {quoted(name)} AS SELECT 1")
    try:
        connection.execute(f"PREPARE trial AS {sql}")
    except duckdb.Error as error:  # most are about columns and files, which are not there yet
        if unknown := re.search(r"Table with name ([\w -]+) does not exist", str(error)):
            raise InputError(
                f"There is no table {unknown[1]!r}.{did_you_mean(unknown[1], tables)} "
                f"The tables here: {listing(tables)}."
            ) from None


def write_portable(result: "duckdb.DuckDBPyRelation", path: Path) -> None:
    """Write a result as Parquet, in types that Polars reads back unchanged."""
    pattern = re.compile(rf""""[^"]*"|'[^']*'|\b(?:{"|".join(_PORTABLE)})\b(?! \w)""")
    columns = []
    for number, (name, dtype) in enumerate(zip(unique_names(result.columns), result.types, strict=True), 1):
        portable = pattern.sub(lambda match: _PORTABLE.get(match[0], match[0]), str(dtype))
        value = f"#{number}" if portable == str(dtype) else f"CAST(#{number} AS {portable})"
        columns.append(f"{value} AS {quoted(name)}")
    result.project(", ".join(columns)).to_parquet(str(path))


def _files_named(text: str, folder: Path) -> str | None:
    """A pattern for the file of this very name in the folder, or else for those that it matches, if any."""
    if text and os.path.exists(folder / text):  # noqa: PTH110 (Path's raises for a long text)
        return glob.escape(str(folder / text))
    pattern = str(Path(glob.escape(str(folder)), text))
    return pattern if text and any(glob.iglob(pattern, recursive=True)) else None  # noqa: PTH207


def outside_quotes(sql: str, change: Callable[[str], str]) -> str:
    """The SQL with a change to all but its texts, quoted names and comments."""
    parts, start = [], 0
    for token in _TOKEN.finditer(sql):
        parts += [change(sql[start : token.start()]), token[0]]
        start = token.end()
    return "".join([*parts, change(sql[start:])])


def bind_params(sql: str, params: Mapping[str, str], *, mark: str) -> tuple[str, dict[str, str]]:
    """As `_bind`, for a query that `keys_db` runs. `mark` stands before each parameter's name."""
    return _bind(sql.rstrip("; \t\r\n"), params, None, "--keys-sql", mark)


def _bind(
    sql: str, params: Mapping[str, str], folder: Path | None, setting: str, mark: str = "$"
) -> tuple[str, dict[str, str]]:
    """The SQL with a bound parameter for each `{name}`, and their values."""
    known = {folded(name): value for name, value in params.items()}
    values: dict[str, str] = {}
    last_end, lists_files = 0, False

    def param(name: str) -> str:
        if folded(name) not in known:
            raise InputError(
                f"{setting} uses {{{name}}}.{did_you_mean(name, params)} Give it with --param {name}=VALUE, "
                f"or write $${{{name}}}$$ if you mean the braces themselves."
            )
        return known[folded(name)]

    def bound(value: str) -> str:
        name = f"param_{len(values)}_"
        values[name] = value
        return f"{mark}{name} "  # which a :: may follow

    def replace(token: re.Match[str]) -> str:
        nonlocal last_end, lists_files
        if token["bare"]:
            return bound(param(token["bare"][1:-1]))
        if token["text"] is None:
            return token[0]
        typed = token["text"].replace("''", "'")
        text, has_params = _PLACEHOLDER.subn(lambda match: param(match[1]), typed)
        gap, last_end = sql[last_end : token.start()], token.end()
        before = _BEFORE_A_FILE.search(gap)
        lists_files = bool(before["list"]) if before else lists_files and "]" not in gap
        # DuckDB looks in the working folder first, whatever its search path.
        if folder and (before or lists_files) and (pattern := _files_named(text, folder)):
            is_database = before and (before["clause"] or before["reader"]).lower() in (
                "attach",
                "sqlite_scan",
            )
            text = str(folder / text) if is_database else pattern
            if (before and before["clause"]) or not has_params:  # after FROM, DuckDB takes no parameter
                return _literal(text)
        if not has_params:
            return token[0]
        return f"CAST({bound(text)} AS {token['type']})" if token["type"] else bound(text)

    return _TOKEN.sub(replace, sql), values
