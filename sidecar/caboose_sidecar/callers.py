"""Finds out whether this user or root is at the other end of a TCP connection within this host.

Linux tells each socket's owner, over netlink or, far more slowly, in /proc. Sandboxes lack one or the other.
macOS tells only the sockets of one's own processes, so root cannot be recognised there.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from array import array

import psutil

Address = tuple[str, int]

_READS = 3  # the table is read in pieces, and a row can be skipped while others come and go
# From sock_diag(7): a netlink header and `inet_diag_req_v2`, and the end of `inet_diag_msg`.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DIAG_REQUEST = struct.Struct("=IHH8xBB2xI4s16s16s4xq")
_DIAG_ANSWER = struct.Struct("=4xH74xII")


def is_own_user_or_root(caller: Address, own: Address) -> bool:
    if not psutil.LINUX:
        return _is_in_own_process(caller, own)
    if (owner := _owner_from_netlink(caller, own)) is None:
        owner = _owner_from_proc(caller, own)
    return owner in (os.geteuid(), 0)  # root can read everything anyway, and forwards a pod's ports


def _as_in_table(address: Address, in_ipv6_table: bool) -> str:
    host, port = address
    if in_ipv6_table:
        packed = socket.inet_pton(socket.AF_INET6, host if ":" in host else f"::ffff:{host}")
    else:
        packed = socket.inet_aton(host)
    return "".join(f"{word:08X}" for word in array("I", packed)) + f":{port:04X}"


def _owner_from_proc(caller: Address, own: Address) -> int | None:
    for table in ("tcp", "tcp6") * _READS:
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as rows:
            ends = f" {_as_in_table(caller, table == 'tcp6')} {_as_in_table(own, table == 'tcp6')} "
            for fields in (row.split() for row in rows if ends in row):
                if fields[9] != "0":  # with no inode the socket is closed, and shown as root's
                    return int(fields[7])
    return None


def _owner_from_netlink(caller: Address, own: Address) -> int | None:
    family = socket.AF_INET6 if ":" in caller[0] else socket.AF_INET
    with (
        contextlib.suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
    ):
        header = _DIAG_REQUEST.size, _SOCK_DIAG_BY_FAMILY, 1  # the flag says that it is a request
        ports = struct.pack("!HH", caller[1], own[1])
        hosts = [socket.inet_pton(family, host) for host, _ in (caller, own)]
        any_state, any_cookie = 0xFFFFFFFF, -1
        kernel.send(
            _DIAG_REQUEST.pack(*header, family, socket.IPPROTO_TCP, any_state, ports, *hosts, any_cookie)
        )
        answer = kernel.recv(4096)
        kind, user, inode = _DIAG_ANSWER.unpack_from(answer)
        # Once the connection is gone, the kernel answers with whatever listens at the caller's port.
        if kind == _SOCK_DIAG_BY_FAMILY and inode and answer[20:24] == ports:
            return int(user)
    return None


def _is_in_own_process(caller: Address, own: Address) -> bool:
    for pid in reversed(psutil.pids()):  # the caller is most often a new process
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective == os.geteuid() and any(
                (_without_prefix(each.laddr), _without_prefix(each.raddr)) == (tuple(caller), tuple(own))
                for each in process.net_connections("tcp")
            ):
                return True
    return False


def _without_prefix(address: tuple[str, int] | tuple[()]) -> tuple[str, int] | None:
    """An IPv6 socket that has connected to an IPv4 address shows it with a prefix."""
    return (address[0].removeprefix("::ffff:"), address[1]) if address else None
