"""The kind of output, by its ending or its scheme. Each is imported only when it is chosen."""

from typing import Literal

from batchrunner.model.errors import InputError
from batchrunner.model.settings import StrPath
from batchrunner.model.urls import Url, place_of
from batchrunner.tables.sinks.base import Destination
from batchrunner.tables.sinks.output import DATABASES, FileOutput
from batchrunner.tables.update import Update


def destination_for(
    output: StrPath,
    table: str | None = None,
    partition_by: str | None = None,
    write: Literal["replace", "merge", "append", "beside"] = "replace",
) -> Destination:
    place = place_of(output)
    is_object, suffix = isinstance(place, Url) and place.is_object, place.suffix.lower()
    if write == "beside":
        if isinstance(place, Url) or suffix not in (".xlsx", ".xlsm") or table or partition_by:
            raise InputError(
                "--write beside writes one workbook on this machine, as in --output result.xlsx, with no "
                "--table or --partition-by. For any other output, use --write replace."
            )
        from batchrunner.tables.sinks.beside import BesideOutput

        return BesideOutput(place)
    kind: type[Destination] = FileOutput
    if isinstance(place, Url) and not is_object:
        from batchrunner.tables.sinks.databases import ServerTable as kind
    elif suffix in DATABASES and is_object:
        from batchrunner.tables.sinks.objects import DatabaseObject as kind
    elif suffix in DATABASES:
        from batchrunner.tables.sinks.databases import DatabaseFile as kind
    elif write == "merge":
        raise InputError(
            f"--write merge needs a database, and {place} is not one. Try --output result.duckdb."
        )
    elif write == "append" and (suffix not in ("", ".parquet") or table or partition_by):
        raise InputError(
            "--write append needs a database, or a folder for Parquet files, as in --output history. "
            "A folder takes no --table or --partition-by."
        )
    elif write == "append" and is_object:
        from batchrunner.tables.sinks.objects import AppendedObjects as kind
    elif write == "append":
        from batchrunner.tables.sinks.folder import AppendedFolder as kind
    elif is_object:
        from batchrunner.tables.sinks.objects import ObjectOutput as kind
    return kind(place, table, partition_by, update=None if write == "replace" else Update(write))
