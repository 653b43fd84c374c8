"""The JSON Schema that each record must fit. Nothing that it refers to is fetched."""

import json
import re
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from batchrunner.macros.documents import excerpt
from batchrunner.model.errors import InputError, os_errors
from batchrunner.tables.records import NAME, has_star

_LABEL = re.compile(rf"{NAME}(_\d+)?")


class RecordSchema:
    def __init__(self, path: Path, records: str | None = None) -> None:
        self._has_labels = has_star(records)
        with os_errors(f"read the schema {path}"):
            content = path.read_bytes()
        try:
            schema = json.loads(content)
            if type(schema) is not dict:
                raise ValueError("it must be an object")
            kind = validators.validator_for(schema, default=Draft202012Validator)
            kind.check_schema(schema)
            root = DRAFT202012.detect(schema).create_resource(schema)
            _follow_references(root, Registry().resolver_with_root(root))
        except Unresolvable as error:
            raise InputError(
                f"The schema {path} refers to {error.ref!r}, which is not in it. Nothing is fetched: "
                "put that part in its $defs."
            ) from None
        except (ValueError, SchemaError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is not a JSON Schema: {str(error).splitlines()[0]}.") from None
        # Such a wrapper is a valid schema too, which every record would fit.
        if schema and schema.keys().isdisjoint(kind.VALIDATORS):
            raise InputError(
                f"The schema {path} checks nothing: it has only {excerpt(', '.join(schema))}. "
                'The file must hold the schema itself, as in {"type": "object", "properties": ...}.'
            )
        self.text = json.dumps(schema, sort_keys=True)
        self._validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def fault(self, record: Any) -> tuple[str, str] | None:
        """Where the record does not fit, and why."""
        if self._has_labels and type(record) is dict:
            record = {name: value for name, value in record.items() if self._is_checked(name)}
        error = exceptions.best_match(self._validator.iter_errors(record))
        return error and (".".join(map(str, error.absolute_path)), error.message)

    def _is_checked(self, name: str) -> bool:
        """The names that a `*` adds are not the API's, so they count only if the schema speaks of them."""
        return not _LABEL.fullmatch(name) or f'"{name}"' in self.text


def _follow_references(resource: Any, resolver: Any) -> None:
    """Now, rather than after a call has been paid for."""
    for keyword in ("$ref", "$dynamicRef"):
        if type(resource.contents) is dict and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))
