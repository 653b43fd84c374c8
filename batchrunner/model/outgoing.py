"""The request as a user's `sign` function sees it."""

from dataclasses import dataclass


@dataclass(slots=True, repr=False)  # no repr: it holds credentials
class OutgoingRequest:
    """A request that is about to be sent. A `sign` function changes it in place."""

    method: str
    url: str
    """Encoded, as it is sent."""
    headers: dict[str, str]
    """All but Content-Length."""
    body: bytes
    """Empty if there is none."""
