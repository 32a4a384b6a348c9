"""Confinement on Linux: seccomp allows a few calls, and Landlock may keep some folders readable."""

import ctypes
import errno
import logging
import os
import struct
from collections.abc import Sequence

logger = logging.getLogger(__name__)

_MACHINES = ("x86_64", "aarch64")
# Each pair has a number for each of those machines.
_ARCHITECTURE, _SECCOMP, _OPENAT = (0xC000003E, 0xC00000B7), (317, 277), (257, 56)
_ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "close": (3, 57),
    "fstat": (5, 80),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "mremap": (25, 216),
    "getpid": (39, 172),
    "gettimeofday": (96, 169),
    "gettid": (186, 178),
    "futex": (202, 98),
    "clock_gettime": (228, 113),
    "exit_group": (231, 94),
    "getrandom": (318, 278),
}
_FOR_FOLDERS = {"getdents64": (217, 61), "newfstatat": (262, 79), "stat": (4, 79)}

_NO_NEW_PRIVILEGES, _SET_FILTER, _ALL_THREADS = 38, 1, 1
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_CALL_AT, _ARCHITECTURE_AT, _THIRD_ARGUMENT_AT = 0, 4, 32
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _READING = 1, 0b1100

_LIBC = ctypes.CDLL(None, use_errno=True)


def restrict(readable: Sequence[str]) -> None:
    name = os.uname().machine
    if name not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(f"this Python for {name} is not supported")
    machine = _MACHINES.index(name)
    _LIBC.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    steps = _filter(machine, may_read=bool(readable) and _read_only_in(readable))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if _call(_SECCOMP[machine], _SET_FILTER, _ALL_THREADS, program):
        raise OSError("a thread would stay outside the filter")


def _filter(machine: int, may_read: bool) -> list[tuple[int, int, int, int]]:
    """Each step is an operation, the steps to skip if true and if false, and a value."""
    allow, deny = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _DENY)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE[machine]), deny]
    steps.append((_LOAD, 0, 0, _CALL_AT))
    for numbers in (_ALLOWED | _FOR_FOLDERS if may_read else _ALLOWED).values():
        steps += [(_IF_EQUAL, 0, 1, numbers[machine]), allow]
    if may_read:
        steps += [(_IF_EQUAL, 0, 3, _OPENAT[machine]), (_LOAD, 0, 0, _THIRD_ARGUMENT_AT)]
        steps += [(_IF_ANY_BIT, 1, 0, _CHANGING), allow]
    return [*steps, deny]


def _read_only_in(folders: Sequence[str]) -> bool:
    """Limits reading to these folders. Returns False if Landlock cannot do that here."""
    try:
        if len(os.listdir("/proc/self/task")) > 1:  # It binds only the thread that asks.
            return False
        rules = _call(_CREATE_RULESET, struct.pack("Q", _READING), 8, 0)
        for folder in filter(os.path.isdir, folders):
            opened = os.open(folder, os.O_RDONLY)
            _call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", _READING, opened), 0)
            os.close(opened)
        _call(_RESTRICT_SELF, rules, 0)
    except OSError as error:
        logger.info("Without Landlock, no folder stays readable: %s", error)
        return False
    return True


def _call(*arguments: int | bytes) -> int:
    result = _LIBC.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
