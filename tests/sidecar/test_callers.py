import socket

import pytest

from caboose_sidecar import callers

WAYS = {
    "proc": lambda *ends: callers._owner_from_proc(*ends) is not None,
    "netlink": lambda *ends: callers._owner_from_netlink(*ends) is not None,
    "as on macOS": callers._is_in_own_process,
}


@pytest.mark.parametrize("finds", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("host", "dialled"), [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
)
def test_each_way_finds_a_caller_only_while_it_is_connected(finds, host, dialled):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        own = server.getsockname()[:2]
        with socket.create_connection((dialled, own[1])):
            connection, caller = server.accept()
            assert finds(caller[:2], own)
        with connection:
            assert not finds(caller[:2], own)
        assert not finds(own, (host, 1))  # a socket that only listens there is no caller


@pytest.mark.parametrize(("owner", "is_answered"), [(1000, True), (0, True), (1001, False), (None, False)])
def test_a_daemon_that_is_not_roots_answers_root_too(monkeypatch, owner, is_answered):
    monkeypatch.setattr(callers.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(callers, "_owner_from_netlink", lambda *ends: owner)
    monkeypatch.setattr(callers, "_owner_from_proc", lambda *ends: None)
    assert callers.is_own_user_or_root(("127.0.0.1", 1), ("127.0.0.1", 2)) == is_answered
