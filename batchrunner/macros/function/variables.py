"""The environment variables that code may read, by itself or through a library."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from batchrunner.model.secrets import Secrets

ENVIRONMENT = {"environ", "getenv", "expandvars"}
_READ_IN_C = re.compile(r"TZ|PG(HOST|PORT|DATABASE|USER|SERVICE|OPTIONS)")
_WHERE_CALLS_GO = re.compile(
    r"(?!.*PROXY).+_(ACCOUNT|BASE|BUCKET|DATABASE|DB|ENDPOINT|HOST|LOCATION|MODEL|ORG|PROFILE|PROJECT|REGION"
    r"|SCHEMA|URI|URL)(_.+)?"
)
_NO_CLIENTS = {"batchrunner", "numpy", "pandas", "polars", "pyarrow", "rich"}  # and slow to search


def variables_read(words: set[str], libraries: set[str], secrets: Secrets) -> Iterator[str]:
    """The code has its name or one end of it, as in f"RATE_{currency}". Or a library's source spells it."""
    parts = {word.upper().strip("_") for word in words if word.isupper() or "_" in word} - {""}
    libraries = libraries - sys.stdlib_module_names
    for name in list(os.environ):
        ends = {end for cut in re.finditer("_", name) for end in (name[: cut.start()], name[cut.end() :])}
        is_named = name in words or {"upper", name.lower()} <= words or parts & {name, *ends}
        readers = libraries & {name.partition("_")[0].lower()}
        for library in libraries - _NO_CLIENTS if _WHERE_CALLS_GO.fullmatch(name) else ():
            readers |= {library, *_requirements(library)} - _NO_CLIENTS
        is_spelt = not secrets.is_known(name) and any(
            os.fsencode(name) in _names_in(each) for each in readers
        )
        if (is_named and words & ENVIRONMENT) or is_spelt or _READ_IN_C.fullmatch(name):
            yield name


@cache
def _names_in(library: str) -> set[bytes]:
    with suppress(ImportError, OSError, ValueError):
        if spec := find_spec(library):
            files = [file for at in spec.submodule_search_locations or () for file in Path(at).rglob("*.py")]
            texts = map(Path.read_bytes, files or [Path(str(spec.origin))])
            return {word for text in texts for word in re.findall(rb"[A-Z][A-Z_]\w*", text)}
    return set()


@cache
def _requirements(library: str) -> list[str]:
    """boto3 leaves its variables to botocore."""
    from importlib.metadata import requires

    with suppress(ImportError, ValueError):
        needed = [each for each in requires(library) or () if "extra" not in each]
        return [re.split(r"[^\w-]", each)[0].replace("-", "_").lower() for each in needed]
    return []
