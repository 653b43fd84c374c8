"""A web page where data was expected: a session has ended, and the server sends us to sign in."""

import re

from batchrunner.macros.http.messages import Request, Response

_HTML = re.compile(r"\W{0,100}(<!doctype html|<html)", re.IGNORECASE)
_SIGN_IN = re.compile(
    r"(?<![^/.])((log|sign)[-_]?(in|on)|sso|saml2?|oauth2?|auth(orize|enticate)?|captcha)(?![^/.])",
    re.IGNORECASE,
)


def is_html(start: str, media_type: str | None = None) -> bool:
    """Servers label plain data text/html, so the text itself must look the part."""
    return bool(_HTML.match(start)) or ("html" in (media_type or "") and start.lstrip().startswith("<"))


def leads_to_sign_in(redirect: Response) -> bool:
    first, last = (
        each.partition("?")[0] for each in (redirect.request.target, redirect.headers.get("Location", ""))
    )
    return bool(_SIGN_IN.search(last)) and not _SIGN_IN.search(first)


def is_sign_in(asked: Request, response: Response) -> bool:
    """Whether redirects ended at an address for signing in, which is not what was asked for."""
    first, last = (f"{each.origin}{each.target.partition('?')[0]}" for each in (asked, response.request))
    return bool(_SIGN_IN.search(last)) and not _SIGN_IN.search(first)
