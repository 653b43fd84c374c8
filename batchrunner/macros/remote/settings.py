"""The settings of remote jobs."""

from typing import Annotated

from batchrunner.macros.http.settings import ConnectionSettings
from batchrunner.model.settings import Duration, Kind, Table, as_typed, setting

REMOTES = ("alteryx_server", "digdag", "remote")
Choice = Annotated[
    bool | str, Kind("true|false", "true or false", holds=lambda v: as_typed(v).lower() in ("true", "false"))
]


# fmt: off
class RemoteSettings(ConnectionSettings):
    group, purpose = "Remote", "a remote job"
    without = ("empty_if", "retry_if", "errors_are_data", "paginate", "batch_size", "workers", "cluster")
    not_inherited = ("idempotent", "records", "parents", "fail_if")
    alteryx_server: Table | None = setting("Start a job on Alteryx Server for each key.")
    digdag: Table | None = setting("Start a Digdag attempt for each key.")
    remote: Table | None = setting("Start a job for each key on any submit-and-poll API.")
    job_id: str | None = setting(
        "Start nothing, and wait for the remote job with this id, such as {job_id}.", "TEMPLATE")
    wait: Choice | None = setting(
        "Wait for each remote job to end; false only submits, or only checks. Default: true.")
    poll: Duration = setting("How often to check on a remote job.", default="5s")
    deadline: Duration = setting("The longest that one run waits for one remote job.", default="24h")
    # fmt: on

    @property
    def waits(self) -> bool:
        return as_typed(self.wait).lower() != "false"
