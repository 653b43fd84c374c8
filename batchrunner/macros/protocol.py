"""What a macro is, and what the engine does for it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, TypeVarTuple

from batchrunner.macros.replies import ReplyRules
from batchrunner.model.outcomes import Key, Outcome, Reply
from batchrunner.model.secrets import Secrets

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Paging = tuple[str | None, str | None]
"""The settings `paginate` and `stop_if`."""


class Call(Protocol):
    """The work for one key, or one batch of keys."""

    keys: Sequence[Key]
    sent: bool
    """An unsafe call has been committed for these keys, and not withdrawn."""
    note: Any
    """What was last given to `commit` for this key, perhaps by an earlier run."""

    def send(self, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> Awaitable[T]:
        """Await `request(*arguments)` at the job's pace, and again while its Failure may pass."""

    async def commit(self, note: Any = None) -> None:
        """Put on disk that an unsafe call is about to go, or has gone.

        From here on the key is in doubt if the run dies. With a note (any JSON), the next run
        calls the macro again instead, and hands it the note.
        """

    def withdraw(self) -> None:
        """The committed call surely took no effect."""

    def leave_running(self) -> None:
        """What the call started may outlast it, so no other key gets its place in this run."""

    def quota(self, remaining: int, reset_in: float) -> None:
        """The API says that only so many more requests may go in so many seconds."""

    def tell(self, notice: str) -> None:
        """Say something to the user, once."""


class Memory(Protocol):
    """What a macro may learn from earlier runs, and leave for later ones."""

    def recall(self, name: str) -> Any: ...

    def remember(self, **facts: Any) -> None: ...

    def holds_work(self) -> bool: ...

    def recorded(self, field: str) -> set[str]: ...


SOLE_HOST = "the host that gets the credentials"
"""The label of a host that a column chooses, and that `trust_hosts` does not name."""


@dataclass
class Identity:
    """What makes stored replies stale when it changes, by label.

    A known credential stands as HIDDEN: whatever that label held before or holds later is no change.
    """

    shown: dict[str, str] = field(default_factory=dict)
    """Values that the checkpoint keeps, and a message shows, with all that is suspected masked."""
    hashed: dict[str, str] = field(default_factory=dict)
    """Values that the checkpoint keeps only as a salted hash."""


class Macro(ABC):
    """Keys in, replies out. A macro writes nothing."""

    columns: tuple[str, ...] = ()
    """The columns that it reads, in the order of a key's values."""
    optional_columns: tuple[str, ...] = ()
    """Columns that it reads too, if the key table has them."""
    reads_every_column = False
    takes_objects = False
    """It wants the values of a Python table as they are, not as text."""
    unsafe = False
    """Repeating a call may repeat its effect."""
    only_reads = False
    """Its calls are sure to change nothing, so a key that is done may be called again to test the API."""
    about_changes: Sequence[str] = ()
    """Further advice, for when its identity has changed."""
    paging: Paging = (None, None)
    needs_gentle_start = True
    portable = False
    """Another process can build it from the settings alone, and make its calls."""
    keeps_its_place = False
    """A call that waits for its retry lets no later key go first."""

    def __init__(self, identity: Identity, secrets: Secrets, rules: ReplyRules) -> None:
        self.identity = identity
        self.secrets = secrets
        self.rules = rules

    def bind(self, columns: Sequence[str]) -> None:
        """Learn which columns each key will have: the required ones first."""
        self.columns = tuple(columns)

    async def open(self) -> None:  # noqa: B027
        """Prepare, on the event loop that will make the calls."""

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:  # noqa: B027
        """Raise InputError unless every key, given with its line, is fit to send. A dry run asks too."""

    def study(self, stored: Iterable[Reply]) -> None:  # noqa: B027
        """Learn from the stored replies as a whole, before each is reviewed."""

    def review(self, stored: Reply, paged_as: Paging) -> Reply:
        """A stored reply as it would be stored today, or else a raised Failure. This makes no call."""
        return self.rules.review(stored)

    async def prepare(self, call: Call, memory: Memory) -> None:  # noqa: B027
        """Ask the server what must be known before the first key. The call has no keys."""

    async def close(self) -> None:  # noqa: B027
        """Let go of what `open` and the calls took."""

    @abstractmethod
    async def __call__(self, call: Call) -> Sequence[Outcome]:
        """One outcome for each key. A raised Failure fails a lone key, and has a batch halved."""

    @abstractmethod
    def preview(self, keys: Sequence[Key]) -> str:
        """The call for these keys, as a dry run shows it."""
