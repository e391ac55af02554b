"""Asks a running daemon over HTTP."""

from __future__ import annotations

import http.client
import json
import os
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from caboose._shared import secrets
from caboose._shared.guard import warn_once
from caboose._shared.text import to_text
from caboose_sidecar.discovery import daemon_info
from caboose_sidecar.errors import Refusal


class Unanswered(Refusal):
    """There is no daemon to ask now, though there may be one later."""


def no_daemon_message(logdir: str) -> str:
    others = ", ".join(os.fsdecode(info.logdir) for info in daemon_info.find_all())
    return f"no daemon serves {logdir}" + (f"; --logdir can name one that runs: {others}" if others else "")


def daemon_url(logdir: str, http_address: tuple[str, int] | None) -> str:
    if http_address and http_address[1]:
        return "http://{}:{}".format(*http_address)
    if info := daemon_info.find(logdir):
        return info.url
    raise Unanswered(no_daemon_message(logdir))


def _authorization() -> dict[str, str]:
    try:
        token = secrets.http_token()
    except ValueError as error:
        raise Refusal(str(error)) from None
    return {"Authorization": f"Bearer {token.decode()}"} if token else {}


def fetch(url: str, path: str, **query: object) -> tuple[int, Any]:
    """Returns the status code and the JSON. It goes through no proxy."""
    headers = _authorization()
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection, target = kind(parts.netloc, timeout=60), parts.path + path
    try:
        connection.request(
            "GET", f"{target}?{urlencode(query, True, errors='replace')}" if query else target, None, headers
        )
        response = connection.getresponse()
        if response.status == HTTPStatus.INTERNAL_SERVER_ERROR:  # also a request that a shutdown cut short
            raise Unanswered(f"no answer from {url}{path}: {response.reason}")
        answer = json.loads(response.read())
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and isinstance(answer, dict):
            raise Refusal(f"refused at {url}: {answer.get('detail')}")
        return response.status, answer
    except (OSError, http.client.HTTPException) as error:
        raise Unanswered(f"no answer from {url}{path}: {error}") from None
    except ValueError:
        raise Refusal(f"what answers at {url}{path} is not a Caboose daemon") from None
    finally:
        connection.close()


def fetch_status(url: str, logdir: str | None = None) -> dict[str, Any]:
    """Tells the user if the runs are not those of `logdir`."""
    _, status = fetch(url, "/status")
    if not (isinstance(status, dict) and "daemon" in status):
        raise Refusal(f"what answers at {url}/status is not a Caboose daemon")
    if logdir and status["logdir"] != to_text(logdir):
        warn_once(
            url, f"these are the runs of {status['logdir']}, which {url} serves, and not those of {logdir}"
        )
    return status
