"""The ways in which a call can end.

Reply              the key is done
Failure            the key failed; the run goes on
├── RecordsMissing      the records path is absent: if no reply has it, the run stops
├── Unreadable     it is not in the format that the job names
├── Unsettled      only a setting can say what the reply means: the run stops and asks
├── ErrorReply     the status says success, and the body says otherwise
├── Unfit          an answer that does not parse, or misses the schema: no sign of the API's health
│   └── AskAgain   the same, where another try is safe; a Retry too
├── NotSent        its request could not be made, so it cost nothing
├── InDoubt        an unsafe call may have taken effect
├── Denied         the credentials were refused, for this key or for all
├── Throttled      too fast: the job slows, and the key loses no attempt
└── Transient      worth another try
    ├── Retry      the same, in a function's own opinion; with a wait, for many keys, a rate limit
    │   └── Busy   `retry_if` holds: for many keys, a rate limit
    ├── Overloaded  the API is down or else too busy: a rate limit, if other calls pass
    └── Unreachable  nothing was sent, and the key cannot be the reason
        └── Misaddressed  an unknown host or an untrusted certificate
"""

from collections.abc import Mapping
from typing import Any

import msgspec

Key = tuple[Any, ...]
"""The values that a macro reads from one input row, in the order of its columns."""


JSON, BINARY = "application/json", "application/octet-stream"


class Reply(msgspec.Struct, frozen=True, gc=False):
    """What a macro got for one key. JSON becomes records; text becomes the column `body`."""

    body: bytes
    """With several pages, a JSON array of them."""
    status: int | None = None
    media_type: str = JSON
    headers: Mapping[str, str] | None = None
    """Those that the job asked to keep."""
    cost: Mapping[str, float] | None = None
    """What the calls for it used up, by meter."""
    pages: int = 1
    redirected: bool = False
    empty: bool = False
    """It has no records. The job's checks find that out."""
    dismissed: bool = False
    """`empty_if` holds of it, so nothing in it is a record."""
    redacted: bool = False
    """They have removed a known credential from it."""
    no_store: bool = False
    """It must stay off the disk, so its key is done for this run only. For calls that are safe to repeat."""


class Failure(Exception):
    reply: Reply | None = None
    """A key's whole reply, which is kept in case other settings accept it."""
    response: Reply | None = None
    """What came, with all its headers in lower case, for the job's tests to look at. It is never stored."""
    took_no_effect = False
    """The macro's word that even an unsafe call may be made again."""

    def __init__(
        self,
        message: str = "",
        *,
        status: int | None = None,
        detail: str | None = None,
        wait: float | None = None,
        resumable: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.detail = detail
        """A traceback, or more of the body than the message shows."""
        self.wait = wait
        """The seconds that the API asked us to wait."""
        self.resumable = resumable
        """The next run may carry on from the note that the call left, although the call is unsafe."""

    @property
    def sentence(self) -> str:
        return self.message.rstrip(".") + "."

    @property
    def came_as_success(self) -> bool:
        """The API took the call for a success, so a login page or a spent quota may be behind it."""
        return 200 <= (self.status or 0) < 300

    @property
    def signature(self) -> object:
        """What the checkpoint keeps, by which a later run knows the same failure again."""
        return self.status

    def recast(self, kind: type["Failure"], message: str = "") -> "Failure":
        """The same evidence, with another meaning."""
        failure = kind(message or self.message, status=self.status, detail=self.detail, wait=self.wait)
        failure.response, failure.took_no_effect = self.response, self.took_no_effect
        return failure


class RecordsMissing(Failure):
    pass


class Unreadable(Failure):
    pass


class Unsettled(Failure):
    pass


class ErrorReply(Failure):
    came_as_success = True  # a function's reply has no status to say so


class NotSent(Failure):
    pass


class InDoubt(Failure):
    pass


class Denied(Failure):
    pass


class Throttled(Failure):
    pass


class Transient(Failure):
    pass


class Retry(Transient):
    """Raise this in a function to have its key tried again, perhaps after `wait` seconds."""


class Busy(Retry):
    pass


class Unfit(Failure):
    came_as_success = True
    is_partial = False
    """Other keys of its batch were answered well."""


class AskAgain(Unfit, Retry):
    pass


class Overloaded(Transient):
    pass


class Unreachable(Transient):
    pass


class Misaddressed(Unreachable):
    """An unknown host or an untrusted certificate: a mistake, unless the API has answered before."""


Outcome = Reply | Failure

WORKER_DIED = "The worker process died during this call."
"""The error by which later runs know a key that kills its process."""
