"""Keeps other sites' pages from using a visitor's browser against a server."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers

from vlmgauge.core.errors import AccessError
from vlmgauge.core.settings import is_loopback

SAFE_VERBS = ("GET", "HEAD")

RESPONSE_HEADERS = {
    # BentoML's page at / would otherwise run a tracker's script, with the visitor's access.
    "content-security-policy": (
        "default-src 'self' 'unsafe-inline' data: blob:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}

# A page can post these to any site without asking it first.
_FORM_TYPES = ("", "text/plain", "multipart/form-data", "application/x-www-form-urlencoded")


def refuse_other_sites(verb: str, headers: Headers) -> None:
    """For a request without a bearer token, which a page could have made. Links may be followed."""
    origin = headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        foreign |= verb not in SAFE_VERBS or headers.get("sec-fetch-dest") != "document"
    if foreign:
        raise AccessError("A page of another site may not call this server.")
    # Older browsers send neither header with a form. curl's default is a form's type too.
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    from_browser = headers.get("user-agent", "").startswith("Mozilla/")
    if verb == "POST" and from_browser and origin is None and media_type in _FORM_TYPES:
        raise AccessError("A form may not call this server. Give the body its own content type.")


def refuse_other_names(headers: Headers) -> None:
    """A site that points its own name at loopback is, to a browser, this server's origin."""
    try:
        name = urlsplit(f"//{headers.get('host', 'localhost')}").hostname
    except ValueError:
        name = None
    if not is_loopback(name):
        raise AccessError(
            "A server without tokens answers only to localhost or a loopback address. Behind a "
            "proxy, set VLMGAUGE_WRITE_TOKENS or VLMGAUGE_ALLOW_UNAUTHENTICATED=true."
        )
