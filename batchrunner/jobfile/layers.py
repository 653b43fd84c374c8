"""How settings stack up: a job file's defaults, then a step's own, then the flags."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from batchrunner.jobfile.catalog import ABOUT, kind_of
from batchrunner.macros.http.settings import AUTH
from batchrunner.macros.kinds import MACROS
from batchrunner.macros.remote.settings import REMOTES
from batchrunner.model.errors import InputError
from batchrunner.model.job import MacroSettings, settings_of
from batchrunner.model.secrets import Secrets, fields_in, is_token, looks_secret
from batchrunner.model.variables import variable

Layer = Mapping[str, Any]

# Setting one of these replaces the lower layer's setting of the others.
_RIVALS = [
    ("keys", "keys_sql"),
    ("keys", "keys_db"),
    MACROS,
    ("json", "form", "body"),
    ("json", "files", "body"),
    ("fresh", "keep"),
]

_OF_ANY_STEP = {
    *(name for name, about in ABOUT.items() if about.group in ("Pace", "Connection", "State")),
    *("poll", "deadline", "allow_failures", "verbose"),
} - {"checkpoint"}
_OF_AN_ACCOUNT = ("client_id", "credential_id")


def override(base: Layer, given: Layer) -> dict[str, Any]:
    """One layer of settings over another. Headers, params and the like merge by name."""
    given = {name: value for name, value in given.items() if value is not None}
    beaten = {name for rivals in _RIVALS if given.keys() & rivals for name in rivals if name not in given}
    merged = {name: value for name, value in base.items() if name not in beaten}
    for name, value in given.items():
        old = merged.get(name)
        by_name = name in ABOUT and ABOUT[name].kind.form in ("pairs", "table")
        if by_name and isinstance(old, Mapping) and isinstance(value, Mapping):
            same = str.lower if name in ("headers", "params") else str
            replaced = set(map(same, value))
            value = {key: item for key, item in old.items() if same(key) not in replaced} | dict(value)
        merged[name] = value
    return merged


def inherited(shared: Layer, steps: Mapping[str, Layer], params: Any) -> Iterator[tuple[str, Layer]]:
    """Each step's name, and those of the job's defaults that are meant for it."""
    fitting = {name: _fitting(shared, own) for name, own in steps.items()}
    whole = {name: override(override(fitting[name], own), {"params": params}) for name, own in steps.items()}
    homes = _homes(override(shared, {"params": params}))
    heirs = {name: whole[name] for name, own in steps.items() if _takes_credentials(fitting[name], own)}
    entitled = _entitled(heirs, homes)
    for name, defaults in fitting.items():
        yield name, defaults if name in entitled else _without_credentials(defaults, name, steps[name])


def flags_for_steps(
    given: Layer, steps: Mapping[str, Layer], chosen: str | None, shared: Layer
) -> Iterator[tuple[str, Layer]]:
    """Each step's name, and the flags that are meant for it."""
    if chosen is None and len(steps) > 1 and (narrow := [name for name in given if name not in _OF_ANY_STEP]):
        flag = ABOUT[narrow[0]].flag if narrow[0] in ABOUT else narrow[0]
        raise InputError(
            f"{flag} can only be for one of the {len(steps)} steps. Say which with --step NAME "
            f"({', '.join(steps)}), or set it in the job file."
        )
    of_the_job = {
        name: given[name] for name in ("params", "dry_run", "quiet", "log", "max_time") if name in given
    }
    if chosen is not None or len(steps) == 1:
        yield from ((name, given if chosen in (name, None) else of_the_job) for name in steps)
        return
    heirs = {name: override(step, of_the_job) for name, step in steps.items() if _credentials(given)}
    entitled = _entitled(heirs, _homes(override(shared, of_the_job)))
    for name, step in steps.items():
        yield name, _fitting(given if name in entitled else _without_credentials(given, name, step), step)


def _fitting(shared: Layer, own: Layer) -> Layer:
    """The defaults that mean something to this kind of step."""
    kind = kind_of(own)
    kind = kind_of(shared) if kind is MacroSettings else kind
    taken = settings_of(kind).keys() - set(kind.not_inherited)
    if _kind(own):
        taken -= {other for other in MACROS if other not in own}
    return {name: value for name, value in shared.items() if name in taken}


def _kind(layer: Layer) -> str | None:
    return next((name for name in MACROS if name in layer), None)


def _homes(shared: Layer) -> dict[str, str | None]:
    """The origin that the top of the file names for each kind of macro."""
    homes = {
        kind: _origin({name: shared.get(name) for name in (kind, "params", "keys", "keys_sql")})
        for kind in shared.keys() & MACROS
    }
    return {kind: origin for kind, origin in homes.items() if origin != ""}


def _entitled(heirs: Mapping[str, Layer], homes: Mapping[str, str | None]) -> set[str]:
    """The steps that get shared credentials: those on the origin named beside them, or on the only one."""
    origins = {name: _origin(step) for name, step in heirs.items()}
    origins = {name: origin for name, origin in origins.items() if not homes or origin in homes.values()}
    if len(distinct := sorted({origin for origin in origins.values() if origin})) > 1:
        raise InputError(
            f"The steps call different sites ({', '.join(distinct)}), so they cannot share credentials. "
            "Give each step its own, in the job file."
        )
    return set(origins)


def _origin(layer: Layer) -> str | None:
    """Where a step's requests go: empty if nowhere, and None if an unset variable would say."""
    kind = _kind(layer)
    url = layer.get("url")
    if kind in REMOTES and isinstance(table := layer[kind], Mapping):
        url = table.get("url") or table.get("status_url")
    if not isinstance(url, str):
        return ""
    params = layer["params"] if isinstance(layer.get("params"), Mapping) else {}
    values = {name.casefold(): str(value) for name, value in params.items()}

    def fill(match: re.Match[str]) -> str:
        with suppress(InputError):  # the step itself reports a variable that is not set
            known = variable(match[2], "url uses") if match[1] else values.get(match[2].strip().casefold())
            return known or match[0]
        return match[0]

    url = re.sub(r"(\$?)\{([^{}]*)\}", fill, url).strip().lower()
    found = re.match(r"(\w+://)?(?:[^/?#]*@)?([^/?#]*)", url)
    assert found
    scheme, host = found[1] or "", found[2]
    if "${" in host:
        return None
    if "{" in host:  # the keys choose it, so it is like no other step's
        return f"{url} for {layer.get('keys_sql') or layer.get('keys')}"
    return scheme + host.removesuffix(":443" if scheme == "https://" else ":80")


def _takes_credentials(defaults: Layer, own: Layer) -> bool:
    return (
        _credentials(override(defaults, own)).keys()
        != _credentials({"secrets": defaults.get("secrets"), **own}).keys()
    )


def _credentials(layer: Layer) -> dict[tuple[str, str], list[str]]:
    """Each setting or table entry that may hold a credential, with the names that are only suspected."""
    named = layer.get("secrets") or ()
    secrets = Secrets([named] if isinstance(named, str) else map(str, named))
    values = {(name, ""): {"": layer[name]} for name in layer.keys() & {"json"}}
    if isinstance(layer.get("body"), str) and "macro" not in layer:
        from batchrunner.macros.http.raw_bodies import body_text

        text = body_text(layer["body"])
        values["body", ""] = {"": str([text, dict(fields_in(text))])}
    found: dict[tuple[str, str], list[str]] = {(name, ""): [] for name in layer.keys() & set(AUTH)}
    for name in layer.keys() & {"headers", "form", *REMOTES}:
        for entry, value in layer[name].items() if isinstance(layer[name], Mapping) else ():
            if entry in _OF_AN_ACCOUNT:
                found[name, entry] = []
            elif name not in REMOTES or isinstance(value, Mapping) or looks_secret(entry):
                values[name, entry] = {entry: value}
    for place, value in values.items():
        mentions = re.findall(r"""["']([^"']+)\\?["']\s*:|(\$?)\{([\w -]+)\}""", str(value))
        names = {field or inside: bool(dollar) for field, dollar, inside in mentions}
        suspects = [name for name, is_variable in names.items() if is_variable or looks_secret(name)]
        if any(map(secrets.is_known, names)) or "{@token}" in str(value):
            found[place] = []
        elif suspects or is_token(str(*value.values())):
            found[place] = suspects or [place[1]]
    return found


def _without_credentials(layer: Layer, step: str, own: Layer) -> Layer:
    """To leave a value out on a guess would change the request, and to send it might give it away."""
    kept = dict(layer)
    for (name, entry), suspects in _credentials(layer).items():
        is_overridden = name in own and (not entry or entry in own[name])
        if suspects and not is_overridden and _origin(override(layer, own)) != "":
            raise InputError(
                f"Step {step} calls another site, and {suspects[0]} in the shared {name} may be a "
                f'credential. If it is, add secrets = ["{suspects[0]}"] at the top, and that step goes '
                "without it. If not, set it in that step too."
            )
        if entry:
            kept[name] = {other: value for other, value in kept[name].items() if other != entry}
        else:
            del kept[name]
    return kept
