"""A job: keys, a macro and an output. Each part has its own settings, and sees no others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.settings import (
    About,
    Age,
    Budget,
    Count,
    Couples,
    Duration,
    File,
    Kind,
    Pairs,
    Positive,
    Rate,
    Settings,
    Table,
    Test,
    Tolerance,
    as_typed,
    internal,
    is_given,
    setting,
)
from batchrunner.model.units import CALLS, allowance, rates
from batchrunner.model.urls import place_of

WORKFLOW_SUFFIXES = (".yxmd", ".yxwz", ".yxzp", ".yxmc")
HEADER = "@header."
Name = Annotated[str | int, Kind("NAME", "a name or a number")]


class OutputsAbove(NamedTuple):
    """What the steps above have written, for a step that has no keys."""

    digest: str
    newest_reply: float
    """A Unix time."""
    files: tuple[str, ...] = ()


# fmt: off
class WithParams(Settings):
    group = "State"
    params: Pairs = setting("A value for {NAME}.", default={}, spelt="--param")

    @property
    def param_texts(self) -> dict[str, str]:
        return {name: as_typed(value) for name, value in self.params.items()}


class WithRecords(Settings):
    group = "Reply"
    records: str | None = setting("The path to the reply's list, such as data.items.", "PATH")
    parents: Sequence[str] = setting(
        "Add this field from outside the list, or @status, @fetched_at or @header.NAME.", "PATH", default=(),
        spelt="--parent", group="Output")

    @property
    def parent_headers(self) -> set[str]:
        return {each.removeprefix(HEADER).lower() for each in self.parents if each.startswith(HEADER)}


class WithCluster(Settings):
    group = "Pace"
    cluster: str | None = setting("Spread the calls over a Dask cluster.", "ADDRESS")


class KeyFileSettings(Settings):
    group = "Keys"
    sheet: Name | None = setting("The Excel sheet that holds the keys.")
    encoding: str | None = setting("The key file's encoding, if not UTF-8, UTF-16 or Windows-1252.", "NAME")
    delimiter: str | None = setting("The key file's delimiter, where it is ambiguous.", "CHAR")
    header_row: Count | None = setting("The line that names the columns; 0 for none.")
    quotes: Literal["standard", "backslash", "none"] | None = setting(
        "The key file's quoting, where it is ambiguous: standard, backslash or none.")
    keys_as_is: bool = setting("Also call rows that look odd, such as a Total at the end.", default=False)


class KeySettings(KeyFileSettings, WithParams):
    exclusive: ClassVar[Couples] = (("keys", "keys_sql"),)
    needs: ClassVar[Couples] = (("keys_db", "keys_sql"),)
    keys: Any = setting(
        "Your input rows: CSV, a list, Excel, Parquet, JSON or .yxdb. - reads standard input.",
        "FILE", is_path=True)
    keys_sql: str | None = setting("A query for the input rows, run by keys_db or else DuckDB.", "QUERY")
    keys_db: File | None = setting(
        "The database that runs keys_sql: a URL, or a SQLite or DuckDB file.", "URL", is_path=True,
        is_private=True)
    refresh_on: str | None = setting("Call a key again when its value in this column has changed.", "COLUMN")
    outputs_above: OutputsAbove | None = internal(None)
    folder: Path = internal(Path())
    """Where the file names in the query are looked up."""
    tables: Mapping[str, Any] = internal({})
    """The results of earlier steps, as lazy frames."""

    @property
    def file_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in KeyFileSettings.about()}

    @property
    def has_keys(self) -> bool:
        return self.keys is not None or self.keys_sql is not None


class MacroSettings(WithRecords, WithParams):
    """What every kind of macro takes. Each adds its own."""

    purpose: ClassVar[str] = "a macro of your own"
    """As in: that setting is for ..."""
    without: ClassVar[Sequence[str]] = ()
    """Settings of other jobs that this kind has no use for."""
    not_inherited: ClassVar[Sequence[str]] = ()
    """Settings that, at the top of a job file, are meant for steps of another kind."""
    takes_tables: ClassVar[bool] = False
    """It makes a table of whole tables, so its output cannot be built from a checkpoint's replies."""

    job_folder: Path = internal(Path())
    """Where the files that its templates name are looked up."""
    records_optional: bool = setting("A reply that leaves the list out has no records.", default=False)
    empty_if: Test | None = setting("The replies that mean no match: statuses, or a JMESPath test.")
    fail_if: Test | None = setting("The replies that fail their key at once: statuses, or a JMESPath test.")
    retry_if: Test | None = setting("The replies that mean try again later: statuses, or a JMESPath test.")
    errors_are_data: bool = setting(
        "Accept a reply that seems to report an error, or to be a sign-in page.", default=False)
    paginate: str | None = setting(
        "link, next:PATH, cursor:PATH=PARAM, page:PARAM, offset:PARAM, or none.", "HOW")
    batch_size: Positive | None = setting("Send up to N keys in one call.")
    idempotent: bool | None = setting(
        "Whether a call is safe to repeat. Default: yes, except for a POST, a PATCH or a remote job.",
        group="Macro")
    timeout: Duration | None = setting(
        "The longest that one call may take. Default: 30s for a request, no limit for a function.",
        group="Pace")
    secrets: Sequence[str] = setting(
        "This header, parameter, field, param or variable holds a credential.", "NAME", default=(),
        group="Connection")


class WithBatchMatch(MacroSettings):
    needs: ClassVar[Couples] = (("batch_size", "batch_match"), ("batch_match", "batch_size"))
    batch_match: str | None = setting(
        "Which key a batch's record is for: the field that holds it, @position or @name.", "FIELD")


class MeteredSettings(MacroSettings):
    """Of a macro whose calls may be billed."""

    group = "Pace"
    meters: Table = setting("Totals to keep, by name: a path in each reply, or a table of path = price.",
                            default={})
    budget: Budget | None = setting('The most that all runs of the job may use: "5 usd" or "1000 calls".')


class AnswerSettings(MacroSettings):
    """Of a macro that may answer better when it is asked again."""

    group = "Reply"
    parse: Sequence[str] = setting(
        "The path to a string that holds JSON, so that other paths can reach inside it.", "PATH", default=())
    schema: File | None = setting("A JSON Schema that each record must fit.", is_path=True)


class CodeSettings(MeteredSettings, AnswerSettings):
    """Of a macro that is the user's own Python."""

    group = "Macro"
    not_inherited = ("paginate",)
    macro: Any = setting(
        "Call this instead of a URL: file.py:function, module:function, file.py:Class or macro.yxmc.", "NAME")
    version: Name | None = setting("With this, only a new version counts as a changed function.", "TEXT")

    def __post_init__(self) -> None:
        if self.paginate not in (None, "none"):
            raise InputError("--macro and --paginate cannot be used together, unless that is none.")


class PaceSettings(WithCluster):
    exclusive: ClassVar[Couples] = (("workers", "cluster"),)
    concurrency: Positive = setting("The most calls under way at once.", default=64)
    rate: Rate | None = setting(
        "A limit to stay under, such as 600/min or 90000 tokens/min. Default: find the API's limit.")
    retries: Count = setting("How often to try again after a failure that may pass.", default=4)
    workers: Positive | None = setting("Spread the calls over N local processes.")
    patience: Duration | None = setting(
        "How long to wait for an API that is down, or that asks us to wait. Default: 15m; 30s if no call "
        "has ever succeeded.")


class OutputSettings(WithRecords, WithParams):
    group = "Output"
    output: File | None = setting(
        "The output: .parquet, .csv, .tsv, .jsonl, .json, .xlsx, .duckdb, .sqlite, .yxdb; or a URL.",
        short="-o", is_path=True)
    table: str | None = setting("The table, in a database output.", "NAME")
    write: Literal["replace", "merge", "append", "beside"] = setting(
        "How to write: replace the table, merge into it by key, append new replies, or beside your rows in "
        "a copy of the workbook.", "HOW", default="replace")
    rows: Literal["answered", "all", "records"] = setting(
        "Which rows to write: answered, all (failed too), or records (no empty ones).", default="answered")
    select: Sequence[str] = setting("Keep this column, perhaps renamed.", "[NEW=]COLUMN", default=())
    types: Pairs = setting(
        "Give a column a type, such as date or decimal(12,2).", "COLUMN=TYPE", default={}, spelt="--type")
    sql: str | None = setting("A DuckDB query on the table result, to reshape the output.", "QUERY")
    partition_by: str | None = setting("Write one file for each value of this column.", "COLUMN")
    parsed: Sequence[str] = internal(())
    """The macro's `parse`."""
    folder: Path = internal(Path())

    @property
    def server_table(self) -> str | None:
        """The table, if the output is a server, whose URL says nothing of the job."""
        place = place_of(self.output or "")
        return None if isinstance(place, Path) or place.is_object else self.table


class RunSettings(Settings):
    group = "State"
    exclusive: ClassVar[Couples] = (("fresh", "keep"),)
    checkpoint: File | None = setting("The checkpoint. Default: beside the output.", is_path=True)
    limit: Count | None = setting("Call only N keys, as a trial.")
    fresh: bool = setting("Set the old checkpoint aside and start over.", default=False)
    keep: bool = setting("Keep the old replies, although the job has changed.", default=False)
    refresh: Age | None = setting("Call again the keys whose replies are older than this, such as 7d.")
    dry_run: bool = setting("Say what would be called; send and write nothing.", default=False)
    quiet: bool = setting("Show no progress.", default=False, short="-q")
    log: Literal["text", "json"] = setting(
        "The command's log: text, or json, which is one object a line on standard output.", default="text")
    max_time: Duration | None = setting("Stop in good order, with exit 3, this long after the run began.")
    max_failed: Tolerance | None = setting("Exit 0 if at most so many keys have failed: 20, or 1%.")
    allow_failures: bool = setting(
        "Start the next step although keys are failed or in doubt.", default=False, group="Steps")
    is_trial: bool = internal(False)
    """Its keys come from a step that `limit` has cut short."""
# fmt: on


OfMacro = TypeVar("OfMacro", bound=MacroSettings, covariant=True)
PARTS: list[type[Settings]] = [KeySettings, PaceSettings, OutputSettings, RunSettings]
"""What a job has, whatever its macro."""


@dataclass(frozen=True, repr=False)
class JobOf(Generic[OfMacro]):
    source: KeySettings
    macro: OfMacro
    pace: PaceSettings
    sink: OutputSettings
    run: RunSettings
    file: Path | None = None
    name: str = ""
    """The step's name; for a job without steps, that of its output."""
    is_step: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any], kind: type[OfMacro], file: Path | None = None) -> Self:
        folder = file.parent if file else Path()
        source, sink = KeySettings.of(given, folder=folder), OutputSettings.of(given, folder=folder)
        macro, pace = kind.of(given, job_folder=folder), PaceSettings.of(given)
        _check_meters(macro, pace)
        sink = replace(sink, parsed=macro.parse) if isinstance(macro, AnswerSettings) else sink
        return cls(source, macro, pace, sink, RunSettings.of(given), file)

    def changed(self, **values: Any) -> Self:
        """The job with these settings replaced, in whichever parts have them."""
        parts = {name: getattr(self, name) for name in ("source", "macro", "pace", "sink", "run")}
        own = {name: {n: v for n, v in values.items() if hasattr(part, n)} for name, part in parts.items()}
        return replace(self, **{name: replace(part, **own[name]) for name, part in parts.items()})

    @property
    def is_query(self) -> bool:
        """It only runs its SQL: it has an output, but no keys, macro or checkpoint."""
        return type(self.macro) is QuerySettings

    @property
    def code(self) -> Any:
        """What the setting `macro` names, if the job has that."""
        return getattr(self.macro, "macro", None)


Job = JobOf[MacroSettings]


def _check_meters(macro: MacroSettings, pace: PaceSettings) -> None:
    meters, budget = getattr(macro, "meters", {}), getattr(macro, "budget", None)
    if meters:
        from batchrunner.model.meters import declared

        declared(meters)
    for name in [each[0] for each in rates(pace.rate)] + ([allowance(budget)[0]] if budget else []):
        if name != CALLS and name not in meters and type(macro) not in (MacroSettings, QuerySettings):
            how = f'Say where a reply has it, as in meters = {{ {name} = "usage.{name}" }}.'
            raise InputError(
                f"There is no meter {name!r} for the budget or rate.{did_you_mean(name, [CALLS, *meters])} "
                + (how if isinstance(macro, MeteredSettings) else "This kind of job counts only calls.")
            )


class QuerySettings(MacroSettings):
    """Of a job that is nothing but its SQL."""

    purpose, takes_tables = "a query", True
    without = (
        *(MacroSettings.about().keys() - {"params"}),
        "rows",
        "write",
        "workers",
        "cluster",
        "refresh_on",
    )
    not_inherited = ("select", "types", "sql", "partition_by", "checkpoint", "keys", "keys_sql", "keys_db")


def settings_of(kind: type[MacroSettings]) -> dict[str, About]:
    """All that a job with this kind of macro takes."""
    return {
        name: each
        for part in [*PARTS, kind]
        for name, each in part.about().items()
        if name not in kind.without
    }


def refuse_unused(
    given: Mapping[str, Any], kind: type[MacroSettings], others: Sequence[type[MacroSettings]] = ()
) -> None:
    """Refuse a setting that would do nothing in this kind of job. `others` are all the kinds there are."""
    own = settings_of(kind)
    for name, value in given.items():
        if name in own:
            continue
        if not (takers := [other for other in others if name in settings_of(other)]):
            known = own.keys() | {each for other in others for each in settings_of(other)}
            raise InputError(f"There is no setting {name!r}.{did_you_mean(name.lower(), known)}")
        if is_given(value):
            flag = settings_of(takers[0])[name].flag
            purposes = " or ".join(each.purpose for each in takers[:2])
            remedy = "Use --output-dir." if name == "output" else "Leave it out."
            raise InputError(
                f"{flag} is for {purposes}, and would do nothing here, in {kind.purpose}. {remedy}"
            )
    if given.get("keys_sql") is not None:
        for name, about in KeyFileSettings.about().items():
            if is_given(given.get(name)):
                raise InputError(f"{about.flag} is for a key file, and would do nothing here. Leave it out.")
