"""The settings of requests."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated, Any, ClassVar

from batchrunner.model.errors import InputError
from batchrunner.model.job import AnswerSettings, MacroSettings, MeteredSettings, WithBatchMatch, WithCluster
from batchrunner.model.settings import Couples, File, Kind, Pairs, Size, Table, Test, setting

_OF_OAUTH = ("oauth_client_id", "oauth_client_secret", "oauth_scope", "oauth_refresh_token", "oauth_fields")
AUTH = ("basic_auth", "login", "oauth_url", *_OF_OAUTH, "client_cert", "sign")
Json = Annotated[
    Any, Kind("TEMPLATE", "JSON text or a table", holds=lambda v: isinstance(v, str | Mapping | list))
]


# fmt: off
class ConnectionSettings(MacroSettings):
    """Of every macro whose requests batchrunner makes."""

    group = "Connection"
    exclusive: ClassVar[Couples] = (("basic_auth", "oauth_url"), ("login", "oauth_url"))
    needs: ClassVar[Couples] = (
        ("oauth_url", "oauth_client_id"), *((name, "oauth_url") for name in _OF_OAUTH))
    headers: Pairs = setting("A request header.", "'NAME: VALUE'", default={}, short="-H", spelt="--header")
    basic_auth: str | None = setting("HTTP Basic credentials.", "USER:PASSWORD", is_private=True)
    login: Table | None = setting("A request whose reply holds the token for all calls.")
    oauth_url: str | None = setting("The token URL for OAuth2.", "URL", is_private=True)
    oauth_client_id: str | None = setting("The OAuth2 client id.", "ID", is_private=True)
    oauth_client_secret: str | None = setting("The OAuth2 client secret.", "SECRET", is_private=True)
    oauth_scope: str | None = setting("The OAuth2 scope.", "SCOPE")
    oauth_refresh_token: str | None = setting(
        "An OAuth2 refresh token. If the server replaces it, the new one is kept.", "TOKEN", is_private=True)
    oauth_fields: Pairs = setting("Another field for the token request, such as audience.", default={})
    client_cert: Sequence[File] = setting(
        "A client certificate with its key (PEM), or two files: the certificate, then the key.", "FILE",
        default=(), is_path=True)
    sign: Any = setting("A function that may change each request just before each try.", "FILE.py:FUNCTION")
    trust_hosts: Sequence[str] = setting(
        "A host that may get the credentials, when hosts come from a column. * stands for any text.", "HOST",
        default=())
    ca_file: File | None = setting("Certificates to trust beside the system's (PEM).", is_path=True)
    max_reply: Size | None = setting(
        "The most that one key's reply may hold, decompressed and with all its pages. "
        "Default: 64MB, and no limit for a saved file.")

    @property
    def authorizes(self) -> bool:
        """Whether it has credentials that are added to each try, and not to the template."""
        is_named = self.oauth_url or self.client_cert or "{@token}" in (self.basic_auth or "")
        return bool(is_named) or self.login is not None or self.sign is not None


class HttpSettings(ConnectionSettings, MeteredSettings, AnswerSettings, WithBatchMatch, WithCluster):
    group, purpose = "Macro", "a job with --url"
    exclusive: ClassVar[Couples] = (
        *combinations(("json", "form", "body"), 2), ("json", "files"), ("body", "files"),
        ("idempotency_key", "batch_size"), ("text", "records"), ("text", "batch_size"), ("text", "reply"))
    needs: ClassVar[Couples] = (("stop_if", "paginate"), ("batch_separator", "batch_size"))
    url: str = setting(
        "The URL to call. {name} is a column or param, ${NAME} an environment variable.", "TEMPLATE")
    method: str | None = setting("The HTTP method. Default: GET, or POST with a body.", "NAME")
    json: Json = setting('A JSON body, such as {"id": "{id}", "n": "{n:number}"}.')
    form: Pairs = setting("A field of a form body.", default={})
    body: str | None = setting(
        "A raw body, or @FILE that holds it. Values are escaped for its Content-Type header.", "TEMPLATE")
    files: Pairs = setting(
        "A file to upload beside the form's fields, such as scan=scans/{id}.pdf.", "NAME=PATH", default={})
    idempotency_key: str | None = setting(
        "The header by which the API recognises a repeat. With it, a POST can be retried.", "HEADER")
    reply: str | None = setting(
        "What the replies are: json (the default), jsonl, csv, xml, or text for the column body.", "FORMAT",
        group="Reply")
    text: bool = setting("Short for --reply text.", default=False, group="Reply")
    save: str | None = setting(
        "Keep each reply as a file, such as pdfs/{id}.pdf, and list the files.", "TEMPLATE", group="Reply")
    stop_if: Test | None = setting(
        "Where pages end: a JMESPath test of the last one, or the status after it.", group="Reply")
    batch_separator: str | None = setting(
        "The text between a batch's values. Default: a comma.", group="Reply")
    # fmt: on

    @property
    def takes_text(self) -> bool:
        return self.text or (self.reply or "").partition(":")[0] == "text"

    def __post_init__(self) -> None:
        if self.reply and self.takes_text and (self.records or self.batch_size):
            raise InputError("--reply text has no records, so it takes neither --records nor --batch-size.")
        if self.batch_separator == "":
            raise InputError("--batch-separator is empty, so a batch's values would run together.")
        if self.idempotency_key and self.paginate not in (None, "none"):
            raise InputError("--idempotency-key and --paginate cannot be used together, unless that is none.")
        if self.idempotency_key and not self.idempotency_key.replace("-", "").isalnum():
            raise InputError("--idempotency-key takes a header's name, such as Idempotency-Key.")
