"""Decides who may ask over HTTP: whoever has the token, or with no token, this user and root."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import re
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from caboose._shared.secrets import HTTP_TOKEN
from caboose_sidecar.callers import Address, is_own_user_or_root

_PROBES = ("/healthz", "/readyz")
# A page can point a name of its own at 127.0.0.1, but it cannot make a browser send one of these.
_SAFE_HOST = re.compile(r"(([\w-]+\.)*localhost\.?|[0-9]+(\.[0-9]+){3}|\[[0-9a-f:.]+\]|)(:[0-9]*)?", re.I)


def _offered_tokens(authorization: str) -> list[bytes]:
    scheme, _, value = authorization.strip().encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":  # a browser's own prompt, with the token in either field
        with contextlib.suppress(ValueError):
            user, _, password = (both := base64.b64decode(value)).partition(b":")
            return [user.strip(), password.strip(), both.removesuffix(b":")]
    return [value.strip()] if scheme.lower() == b"bearer" else []


class AccessCheck:
    """It wraps the whole application, so it covers every route."""

    def __init__(self, app: ASGIApp, token: bytes | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["path"] not in _PROBES:
            asking = Headers(scope=scope), scope["client"], scope["server"]
            refusal = await asyncio.to_thread(refusal_for, self._token, *asking)
        await (refusal or self._app)(scope, receive, send)


def refusal_for(
    token: bytes | None, headers: Mapping[str, str], caller: Address | None, own: Address | None
) -> JSONResponse | None:
    """None if the caller may ask."""
    if token:
        return _refuse_wrong_token(headers, token)
    if not (caller and own and (caller[0] == own[0] or ipaddress.ip_address(caller[0]).is_loopback)):
        reason = "the daemon gives other hosts only /healthz and /readyz"
    elif not _SAFE_HOST.fullmatch(headers.get("host", "")):
        reason = "the daemon answers only to localhost or an IP address as its Host"
    elif not is_own_user_or_root(caller, own):
        reason = "the daemon answers only its own user and root"
    else:
        return None
    return JSONResponse({"detail": f"{reason}, unless it is started with {HTTP_TOKEN}"}, 403)


def _refuse_wrong_token(headers: Mapping[str, str], token: bytes) -> JSONResponse | None:
    offered = _offered_tokens(headers.get("authorization", ""))
    if any(hmac.compare_digest(each, token) for each in offered):
        return None
    detail = (
        f"the token is not the daemon's {HTTP_TOKEN}"
        if offered
        else f"the daemon wants its {HTTP_TOKEN}: as a bearer token, or in a browser as the password"
    )
    refusal = JSONResponse({"detail": detail}, 401)
    for challenge in ('Bearer realm="Caboose"', f'Basic realm="Caboose: the password is {HTTP_TOKEN}"'):
        refusal.headers.append("WWW-Authenticate", challenge)
    return refusal
