"""What a macro is, and what the engine does for it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol, TypeVar, TypeVarTuple

from batchrunner.model.job import CodeSettings
from batchrunner.model.outcomes import Key, Outcome

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Call(Protocol):
    """The work for one key, or for one batch of keys."""

    keys: Sequence[Key]
    """Each is a tuple of the values in the macro's columns."""
    sent: bool
    """An unsafe call has been committed for these keys, and not withdrawn."""
    note: Any
    """What was last given to `commit` for this key, perhaps by an earlier run."""

    def send(self, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> Awaitable[T]:
        """Await `request(*arguments)` at the job's pace, and again while its failure may pass."""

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

    def spend(self, cost: Mapping[str, float]) -> None:
        """Within a request that `send` awaits: it has used up so much, by meter."""

    def tell(self, notice: str) -> None:
        """Say something to the user, once."""


class Safety(Enum):
    """What it does to repeat a call."""

    READ_ONLY = auto()
    """Nothing, so a key that is done may be called again to see whether the API works."""
    IDEMPOTENT = auto()
    """No harm, so a call that failed or was cut off is made again."""
    UNSAFE = auto()
    """It may repeat an effect. A call's start is committed first, and it never leaves this process."""


class Workload(Enum):
    """What a call occupies while it lasts."""

    REQUESTS = auto()
    """A server's attention, so the first calls start gently."""
    LOCAL = auto()
    """Only this machine, as far as we know, so all places are filled once a call has answered."""
    REMOTE_JOBS = auto()
    """A place on a job server, which it keeps while it waits. It never leaves this process."""


class Macro(ABC):
    """Keys in, replies out. A macro writes nothing."""

    columns: tuple[str, ...] = ()
    """The columns that it reads, in the order of a key's values."""
    idempotent: bool | None = None
    """A default for that setting, which decides the `safety` of a user's macro."""
    safety = Safety.IDEMPOTENT
    workload = Workload.REQUESTS
    deadline = 0.0
    """For so many seconds, within `patience`, a request that may yet pass is tried beyond its `retries`."""
    Settings: Any = CodeSettings
    """Subclass it inside your macro. Each typed field is a keyword, a flag and a name in job files."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    async def open(self) -> None:  # noqa: B027
        """Prepare, on the event loop that will make the calls."""

    @abstractmethod
    async def __call__(self, call: Call) -> Sequence[Outcome]:
        """One reply for each key. An exception fails a lone key, and has a batch halved."""

    async def close(self) -> None:  # noqa: B027
        """Let go of what `open` and the calls took."""
