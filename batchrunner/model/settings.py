"""Every setting, defined once. Flags, job files, Python keywords and the reference all come from here."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from itertools import combinations, product
from typing import Any, Literal

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.units import Duration, byte_count, per_second, seconds

StrPath = str | os.PathLike[str]
_BOOL = "true or false"


@dataclass(frozen=True)
class Kind:
    """What a setting accepts, and the form that it takes on the command line."""

    metavar: str
    expected: str
    types: type | tuple[type, ...]
    form: Literal["value", "flag", "list", "pairs", "table"] = "value"
    parse: Callable[[Any], float] | None = None
    least: float = 0
    is_path: bool = False

    def check(self, value: object) -> None:
        """Raise ValueError, saying what is expected, unless the value will do."""
        if not isinstance(value, self.types) or (isinstance(value, bool) and self.expected != _BOOL):
            raise ValueError(self.expected)
        if self.parse and not self.least <= self.parse(value) <= 1e12:
            raise ValueError(self.expected)
        if self.form == "list" and not all(isinstance(item, str) for item in value):  # type: ignore[attr-defined]
            raise ValueError(self.expected)
        if self.form == "pairs" and isinstance(value, Mapping):
            for item in value.values():
                if item is None or isinstance(item, Mapping | list):
                    raise ValueError(self.expected)


def _truth(value: object) -> bool:
    if as_typed(value).lower() not in ("true", "false"):
        raise ValueError(_BOOL)
    return as_typed(value).lower() == "true"


def word(metavar: str) -> Kind:
    return Kind(metavar, "text", str)


def whole_number(least: int) -> Kind:
    return Kind("N", f"a whole number, {least} or more", int, parse=int, least=least)


def one_of(*choices: str) -> Kind:
    expected = f"{', '.join(choices[:-1])} or {choices[-1]}"

    def place(value: str) -> int:
        if value not in choices:
            raise ValueError(expected)
        return choices.index(value)

    return Kind("WHICH", expected, str, parse=place)


def texts(metavar: str) -> Kind:
    return Kind(metavar, "a list of texts", (list, tuple), "list")


def pairs(metavar: str) -> Kind:
    return Kind(metavar, 'a table of names and values, such as { name = "value" }', Mapping, "pairs")


FLAG = Kind("", _BOOL, bool, "flag")
PATH = Kind("FILE", "a path", (str, os.PathLike), is_path=True)
AGE = Kind("AGE", "a duration such as 12h or 7d", (int, float, str), parse=seconds)
DURATION = Kind("TIME", "a duration above zero, such as 30s", (int, float, str), parse=seconds, least=0.001)
RATE = Kind("RATE", "a rate such as 600/min", (int, float, str), parse=per_second)
SIZE = Kind("SIZE", "a size such as 64MB", (int, str), parse=byte_count, least=1)
CHOICE = Kind("true|false", _BOOL, (bool, str), parse=_truth)
TABLE = Kind("", "a table of settings", Mapping, "table")
TABLES = Kind("", "a list of tables, each headed [[steps]]", (list, tuple), "table")

REMOTES = ("alteryx_server", "digdag", "remote")
MACROS = ("url", "macro", *REMOTES)
"""The settings that say what to call. A job has one of them."""
OF_KEY_FILES = ("sheet", "encoding", "delimiter", "header_row", "quotes", "keys_as_is")
WORKFLOW_SUFFIXES = (".yxmd", ".yxwz", ".yxzp", ".yxmc")


@dataclass(frozen=True)
class About:
    group: str
    kind: Kind
    help: str
    short: str | None
    flag: str | None


def setting(
    group: str, kind: Kind, help: str, *, default: object = None, short: str | None = None, flag: str = ""
) -> Any:
    about = {"about": About(group, kind, help, short, flag or None)}
    if kind.form == "pairs":
        return field(default_factory=dict, metadata=about)
    return field(
        default={"flag": None if "Whether" in help else False, "list": ()}.get(kind.form, default),
        metadata=about,
    )


# fmt: off
@dataclass(frozen=True, repr=False)  # no repr: values may be credentials
class Settings:
    """One job. Values stay as the user gave them; `units` turns `30s` into a number."""

    job: StrPath | None = None
    _: KW_ONLY
    name: str = ""
    """The step's name; for a job without steps, that of its output."""
    is_step: bool = False
    tables: Mapping[str, Any] = field(default_factory=dict)
    """The results of earlier steps, as lazy frames, for this step's SQL."""

    keys: Any = setting("Keys", Kind("FILE", "keys", object, is_path=True),
        "The key table: CSV, TSV, a list, Excel, Parquet, JSON, JSON Lines or .yxdb; - reads standard input.")
    keys_sql: str | None = setting("Keys", word("QUERY"), "A DuckDB query that gives the key table.")
    sheet: str | int | None = setting("Keys", Kind("NAME", "a name or a number", (str, int)),
        "The Excel sheet that holds the keys.")
    encoding: str | None = setting("Keys", word("NAME"),
        "The key file's encoding, if not UTF-8, UTF-16 or Windows-1252.")
    delimiter: str | None = setting("Keys", word("CHAR"), "The key file's delimiter, where it is ambiguous.")
    header_row: int | None = setting("Keys", whole_number(0), "The line that names the columns; 0 for none.")
    quotes: str | None = setting("Keys", one_of("standard", "backslash", "none"),
        "The key file's quoting, where it is ambiguous: standard, backslash or none.")
    keys_as_is: bool = setting("Keys", FLAG, "Rows that look odd, such as a last row Total, are keys too.")
    limit: int | None = setting("Keys", whole_number(0), "Call at most N pending keys: the cheap trial.")

    url: str | None = setting("Macro", word("TEMPLATE"),
        "The URL to call. {name} is a column or param, ${NAME} an environment variable.")
    method: str | None = setting("Macro", word("NAME"), "The HTTP method. Default: GET, or POST with a body.")
    headers: Mapping[str, str] = setting("Macro", pairs("'NAME: VALUE'"), "A request header.",
        short="-H", flag="--header")
    json: Any = setting("Macro", Kind("TEMPLATE", "JSON text or a table", (str, Mapping, list)),
        'A JSON body, such as {"id": "{id}", "n": "{n:number}"}.')
    form: Mapping[str, str] = setting("Macro", pairs("NAME=VALUE"), "A field of a form body.")
    idempotent: bool | None = setting("Macro", FLAG,
        "Whether a call is safe to repeat. Default: yes, but for a POST, a PATCH and a remote job.")
    idempotency_key: str | None = setting("Macro", word("HEADER"),
        "Send a stable value for each key in this header, and retry on the strength of it.")
    macro: Callable[..., Any] | StrPath | None = setting("Macro", Kind("NAME", "a macro", object),
        "Call this instead of a URL: file.py:function, module:function or macro.yxmc.")
    version: str | int | None = setting("Macro", Kind("TEXT", "text or a whole number", (str, int)),
        "Stands for the function's code: only a new version is a change.")

    alteryx_server: Mapping[str, Any] | None = setting("Remote", TABLE,
        "Start a job on Alteryx Server for each key.")
    digdag: Mapping[str, Any] | None = setting("Remote", TABLE, "Start a Digdag attempt for each key.")
    remote: Mapping[str, Any] | None = setting("Remote", TABLE,
        "Start a job for each key on any submit-and-poll API.")
    job_id: str | None = setting("Remote", word("TEMPLATE"),
        "Submit nothing, and follow the remote job with this id, such as {job_id}.")
    wait: bool | str | None = setting("Remote", CHOICE,
        "Wait for each remote job to end; false only submits, or only checks. Default: true.")
    poll: Duration = setting("Remote", DURATION, "The time between two looks at a remote job.", default="5s")
    deadline: Duration = setting("Remote", DURATION,
        "The longest that one run waits for one remote job.", default="24h")

    steps: Sequence[Mapping[str, Any]] | None = setting("Steps", TABLES,
        "Jobs to run in order, each with a name. The other settings are their defaults.")
    step: str | None = setting("Steps", word("NAME"),
        "Apply the other flags to this step alone. The job still runs from its first step.")
    allow_failures: bool = setting("Steps", FLAG,
        "Start the next step although keys are failed or in doubt.")

    basic_auth: str | None = setting("Connection", word("USER:PASSWORD"), "HTTP Basic credentials.")
    oauth_url: str | None = setting("Connection", word("URL"), "The token URL for OAuth2 client credentials.")
    oauth_client_id: str | None = setting("Connection", word("ID"), "The OAuth2 client id.")
    oauth_client_secret: str | None = setting("Connection", word("SECRET"), "The OAuth2 client secret.")
    oauth_scope: str | None = setting("Connection", word("SCOPE"), "The OAuth2 scope.")
    secrets: Sequence[str] = setting("Connection", texts("NAME"),
        "This header, parameter, field, param or variable holds a credential.")
    trust_hosts: Sequence[str] = setting("Connection", texts("HOST"),
        "A host that may get the credentials, when hosts come from a column. * stands for any text.")
    ca_file: StrPath | None = setting("Connection", PATH, "Certificates to trust beside the system's (PEM).")

    records: str | None = setting("Reply", word("PATH"), "The dotted path of the records in a reply.")
    records_optional: bool = setting("Reply", FLAG, "A reply without that path has no records.")
    text: bool = setting("Reply", FLAG, "Take the reply as text, in the column body, instead of as JSON.")
    paginate: str | None = setting("Reply", word("HOW"),
        "link, next:PATH, cursor:PATH=PARAM, page:PARAM, offset:PARAM, or none.")
    stop_if: str | None = setting("Reply", word("TEST"),
        "A JMESPath test that is true of the last page.")
    batch_size: int | None = setting("Reply", whole_number(1), "Send up to N keys in one call.")
    batch_match: str | None = setting("Reply", word("FIELD"),
        "The field that names a record's key; or @position, or @name for an object named by key.")
    fail_if: str | None = setting("Reply", word("TEST"), "A JMESPath test that fails a reply.")
    retry_if: str | None = setting("Reply", word("TEST"),
        "A JMESPath test that has a reply retried.")
    errors_are_data: bool = setting("Reply", FLAG,
        "Accept a reply that seems to report an error, or to be a sign-in page.")
    max_reply: int | str = setting("Reply", SIZE,
        "The most that one key's reply may hold, decompressed and with all its pages.", default="64MB")

    concurrency: int = setting("Pace", whole_number(1), "The most calls in flight at once.", default=64)
    rate: float | str | None = setting("Pace", RATE,
        "The most calls in a period, spread evenly. Default: find the API's limit.")
    retries: int = setting("Pace", whole_number(0), "Further tries after a passing failure.", default=4)
    timeout: Duration | None = setting("Pace", DURATION,
        "The longest that one call may take. Default: 30s for a request, no limit for a function.")
    workers: int | None = setting("Pace", whole_number(1), "Spread the calls over N local processes.")
    cluster: str | None = setting("Pace", word("ADDRESS"), "Spread the calls over a Dask cluster.")
    patience: Duration | None = setting("Pace", DURATION,
        "The longest outage or imposed wait to sit out. Default: 15m; 30s if no call has ever succeeded.")

    output: StrPath | None = setting("Output", PATH,
        "The output: .parquet, .csv, .tsv, .jsonl, .json, .xlsx, .duckdb, .sqlite or .yxdb.", short="-o")
    table: str | None = setting("Output", word("NAME"), "The table, in a database output.")
    rows: str = setting("Output", one_of("answered", "all", "records"),
        "The input rows to write: answered, all (failed too), or records (none empty).", default="answered")
    select: Sequence[str] = setting("Output", texts("[NEW=]COLUMN"), "Keep this column, perhaps renamed.")
    parents: Sequence[str] = setting("Output", texts("PATH"), "Add this field from above the records.",
        flag="--parent")
    types: Mapping[str, str] = setting("Output", pairs("COLUMN=TYPE"),
        "Give a column a type, such as date or decimal(12,2).", flag="--type")
    sql: str | None = setting("Output", word("QUERY"),
        "A last DuckDB query over the table result.")
    partition_by: str | None = setting("Output", word("COLUMN"),
        "Write one file for each value of this column.")

    output_dir: StrPath | None = setting("Workflow", replace(PATH, metavar="FOLDER"),
        "Put every file that an Alteryx workflow writes in this folder.")
    sign_in: Mapping[str, Any] = setting("Workflow", pairs("TOOL=yes|no"),
        "Whether this Download tool signs in: it is then sent in every run, and its reply is not stored.")
    format: str = setting("Workflow", word("NAME"), "Browse results: csv, json or parquet.", default="csv")
    verbose: bool = setting("Workflow", FLAG, "Print each tool's rows and time, and each Browse.", short="-v")

    params: Mapping[str, Any] = setting("State", pairs("NAME=VALUE"), "A value for {NAME}.", flag="--param")
    checkpoint: StrPath | None = setting("State", PATH, "The checkpoint. Default: beside the output.")
    fresh: bool = setting("State", FLAG, "Set the old checkpoint aside and start over.")
    keep: bool = setting("State", FLAG, "Keep finished keys although the request has changed.")
    refresh: Duration | None = setting("State", AGE, "Call again the keys that were done longer ago.")
    dry_run: bool = setting("State", FLAG, "Say what would be called; send and write nothing.")
    quiet: bool = setting("State", FLAG, "Show no progress.", short="-q")
    # fmt: on

    def __post_init__(self) -> None:
        for name, about in ABOUT.items():
            if (value := getattr(self, name)) is not None:
                try:
                    about.kind.check(value)
                except ValueError as expected:
                    private = about.group == "Connection" or about.kind.form in ("pairs", "table")
                    shown = "" if private else value
                    but = f", not {shown!r}" if shown != "" else ""
                    raise InputError(f"{name} must be {expected}{but}.") from None
        for one, other in _EXCLUSIVE:
            if self._has(one) and self._has(other):
                raise InputError(f"{flag(one)} and {flag(other)} cannot be used together. Choose one.")
        for one in ("macro", "idempotency_key") if self.paginate not in (None, "none") else ():
            if self._has(one):
                raise InputError(f"{flag(one)} and --paginate cannot be used together, unless that is none.")
        for one, other in _NEEDS:
            if self._has(one) and not self._has(other):
                raise InputError(f"{flag(one)} needs {flag(other)}. {ABOUT[other].help}")

    def _has(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value) if ABOUT[name].kind.form in ("flag", "list", "pairs") else value is not None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Settings from a user's own words, where None means the default."""
        check_names(given)
        return cls(**{name: _plain(name, value) for name, value in given.items() if value is not None})

    @property
    def is_query(self) -> bool:
        """It only runs its SQL: it has an output, but no keys, macro or checkpoint."""
        return self.sql is not None and not any(map(self._has, ("keys", "keys_sql", *MACROS)))

    @property
    def calls_alteryx_macro(self) -> bool:
        return isinstance(self.macro, str | os.PathLike) and os.fspath(self.macro).lower().endswith(".yxmc")

    @property
    def key_file_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OF_KEY_FILES}

    @property
    def waits(self) -> bool:
        return self.wait is None or _truth(self.wait)

    @property
    def param_texts(self) -> dict[str, str]:
        return {name: as_typed(value) for name, value in self.params.items()}


ABOUT: dict[str, About] = {each.name: each.metadata["about"] for each in fields(Settings) if each.metadata}

_EXCLUSIVE = [
    ("keys", "keys_sql"),
    *combinations(MACROS, 2),
    ("json", "form"),
    ("fresh", "keep"),
    ("workers", "cluster"),
    ("basic_auth", "oauth_url"),
    ("idempotency_key", "batch_size"),
    *(("text", other) for other in ("records", "batch_size")),
    *(("macro", other) for other in ("stop_if", "json", "form", "text", "idempotency_key")),
    *product(REMOTES, ("method", "json", "form", "text", "paginate", "idempotency_key", "retry_if")),
    *product(REMOTES, ("batch_size", "workers", "cluster")),
    *product(("url", "macro"), ("job_id", "wait")),
]
_NEEDS = [
    ("batch_size", "batch_match"),
    ("batch_match", "batch_size"),
    ("stop_if", "paginate"),
    ("version", "macro"),
    ("oauth_url", "oauth_client_id"),
    ("oauth_url", "oauth_client_secret"),
    *product(("oauth_client_id", "oauth_client_secret", "oauth_scope"), ("oauth_url",)),
]


def flag(name: str) -> str:
    if name in REMOTES:
        return f"[{name}]"
    return ABOUT[name].flag or "--" + name.replace("_", "-")


def check_names(given: Mapping[str, Any]) -> None:
    for name in given:
        if name not in ABOUT and name != "job":
            raise InputError(f"There is no setting {name!r}.{did_you_mean(name.lower(), ABOUT)}")


def as_typed(value: object) -> str:
    """A job file's value as the text that its author typed."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _plain(name: str, value: object) -> Any:
    is_list = name in ABOUT and ABOUT[name].kind.form == "list"
    return [value] if is_list and isinstance(value, str) else value
