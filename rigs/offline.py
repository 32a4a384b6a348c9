"""Leaving the network, so that other people's programs reach only the servers started here."""

import fcntl
import os
import socket
import struct
import sys

_MARK = "KIMI_RIGS_OFFLINE"
_SET_FLAGS, _UP = 0x8914, 1


def go_offline() -> None:
    """Starts this command again in a network namespace that has only loopback. Linux only."""
    if _MARK not in os.environ:
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", "--net", *as_user, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, {**os.environ, _MARK: "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
