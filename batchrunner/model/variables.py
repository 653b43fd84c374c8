"""What `${NAME}` stands for: the environment variable, or else the secret in the system's key store."""

import os

from batchrunner.model import key_store
from batchrunner.model.errors import InputError


class StoredSecret(str):
    """A value from the key store, which is a known credential whatever its name."""


def secret_entry(name: str) -> str:
    """In capitals, since Windows does not tell `token` from `TOKEN`."""
    return f"secret-{name.upper()}"


def variable(name: str, user: str) -> str:
    """`user` begins the error, as in: The URL uses."""
    if value := os.environ.get(name):
        return value
    fault = f"{user} ${{{name}}}, but that environment variable is"
    if value is not None:
        raise InputError(f"{fault} empty. Set it first.")
    try:
        if stored := key_store.read(secret_entry(name)):
            return StoredSecret(stored)
    except key_store.KeyStoreError:
        raise InputError(f"{fault} not set, and the key store is missing or locked. Set it first.") from None
    raise InputError(f"{fault} not set. Set it first, or save a credential: batchrunner secret set {name}")
