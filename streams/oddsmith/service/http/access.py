"""Who may see the status and ask for scores."""

import hmac
from contextlib import suppress

from aiohttp import BasicAuth, hdrs, web
from aiohttp.typedefs import Handler, Middleware

from oddsmith.listening import is_loopback

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")


def guard(token: str | None) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_PATHS:
            if token:
                _require_token(request, token)
            else:
                _require_loopback(request)
        return await handler(request)

    return check


def _require_token(request: web.Request, token: str) -> None:
    """A program sends it as a bearer token, and a browser as the password of any user."""
    header = request.headers.get(hdrs.AUTHORIZATION, "")
    scheme, _, given = header.partition(" ")
    if scheme.lower() != "bearer":
        given = ""
        with suppress(ValueError):
            given = BasicAuth.decode(header, "utf-8").password
    # A token from a file often ends in a newline, which no header can carry.
    offered, wanted = (each.strip().encode(errors="replace") for each in (given, token))
    if not (offered and hmac.compare_digest(offered, wanted)):
        raise web.HTTPUnauthorized(
            headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="oddsmith", charset="UTF-8"'},
            text="Send the token as `Authorization: Bearer TOKEN`, or in a browser as the password.\n",
        )


def _require_loopback(request: web.Request) -> None:
    """A web page can point a name of its own at 127.0.0.1, and would then be allowed to read the answers."""
    with suppress(ValueError):
        if is_loopback(request.url.host or ""):
            return
    raise web.HTTPForbidden(
        text="With no token, only requests to localhost or 127.0.0.1 are answered. "
        "To use another name, set ODDSMITH_HTTP_TOKEN.\n"
    )
