"""The system's key store: Keychain, Credential Manager or Secret Service. Only this module knows keyring."""

from collections.abc import Iterator
from contextlib import contextmanager

from batchrunner.model.errors import InputError

_SERVICE = "batchrunner"
_ADVICE = "Set an environment variable of that name instead, for example from a file that only you can read."


class KeyStoreError(InputError):
    """There is no key store, or it is locked, or it refuses."""


def read(entry: str) -> str:
    """Empty if there is no such entry."""
    import keyring

    with _translated():
        return keyring.get_password(_SERVICE, entry) or ""


def write(entry: str, value: str) -> None:
    import keyring

    with _translated():
        keyring.set_password(_SERVICE, entry, value)
    if read(entry) != value:
        raise KeyStoreError(f"The system's key store did not keep the value. {_ADVICE}")


def delete(entry: str) -> None:
    import keyring

    with _translated():
        keyring.delete_password(_SERVICE, entry)


@contextmanager
def _translated() -> Iterator[None]:
    import keyring
    from keyring.backends import fail, null
    from keyring.errors import InitError, KeyringLocked

    try:
        if exists := not isinstance(keyring.get_keyring(), fail.Keyring | null.Keyring):
            yield
    except (KeyringLocked, InitError):
        raise KeyStoreError(
            "The system's key store is locked, or not set up. Unlock it from your desktop, and try again. "
            "If there is no desktop, set an environment variable of that name instead."
        ) from None
    except Exception as error:  # each store has exceptions of its own, whose text may quote the value
        raise KeyStoreError(
            f"The system's key store refused ({type(error).__name__}). The value may be too long: "
            f"Windows takes 1,280 characters. {_ADVICE}"
        ) from None
    if not exists:
        raise KeyStoreError(
            f"There is no key store here, as is usual on a server, in a container and under cron. {_ADVICE}"
        )
