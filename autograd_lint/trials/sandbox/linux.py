"""Confinement by the Linux kernel, which needs no privilege and holds for native code and child processes too.

Landlock limits which files can be written. A seccomp filter covers what Landlock does not, or only in recent kernels:
sockets, signals, and changes to a file's mode, owner and times.
"""

import ctypes
import errno
import glob
import os
import platform
import signal
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
# A driver opens its device for writing, and names its threads in /proc.
_DEVICES = ("null", "zero", "nvidia*", "dri", "kfd", "dxg", "accel*", "davinci*", "neuron*", "../proc/self/task")

# By machine: the kernel's number for the architecture, and the column of the tables below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_SOCKET, _KILL, _TGKILL = (41, 198), (62, 129), (234, 131)
_DENIED = {
    "connect": (42, 203),
    "truncate": (76, 45),
    "tkill": (200, 130),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425),
    "shmat": (30, 196),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "mq_open": (240, 180),
}
# These report success and do nothing, since compilers call them on the files of their caches.
_IGNORED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
}
# Classic BPF: its operations, the offsets of the fields of struct seccomp_data, and the filter's answers.
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _SKIP, _DENY = 0x7FFF0000, 0x50000, 0x50000 | errno.EPERM
_AF_UNIX, _SOCK_DGRAM = 1, 2
_Instruction = tuple[int, int, int, int]


def end_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def yield_memory_first() -> None:
    """Have the kernel kill this process, and not the user's, when memory runs out."""
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/self/oom_score_adj", "w", encoding="ascii") as score:
            score.write("1000")


def restrict(writable: Iterable[str]) -> bool:
    """Confine this thread and all that it starts. Return False where this system cannot."""
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES or sys.maxsize < 2**32:
        return False
    return _prctl(_PR_SET_NO_NEW_PRIVS, 1) == 0 and _limit_writes(writable) and _filter_system_calls()


def _longs(*values: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(value) for value in values]


def _prctl(option: int, first: int, second: int = 0) -> int:
    return int(ctypes.CDLL(None).prctl(option, *_longs(first, second, 0, 0)))


def _limit_writes(writable: Iterable[str]) -> bool:
    call = ctypes.CDLL(None).syscall
    version = call(*_longs(_CREATE_RULESET, 0, 0, 1))
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    if version < 1 or (ruleset := call(_CREATE_RULESET, struct.pack("Q", rights), *_longs(8, 0))) < 0:
        return False
    devices = [path for pattern in _DEVICES for path in glob.glob(f"/dev/{pattern}")]
    allowed = dict.fromkeys(devices, rights & (_WRITE_FILE | _TRUNCATE)) | dict.fromkeys(writable, rights)
    for path, granted in allowed.items():
        descriptor = os.open(path, os.O_PATH)
        call(*_longs(_ADD_RULE, ruleset, 1), struct.pack("=Qi", granted, descriptor), *_longs(0))
        os.close(descriptor)
    is_restricted = call(*_longs(_RESTRICT_SELF, ruleset, 0)) == 0
    os.close(ruleset)
    return bool(is_restricted)


def _filter_system_calls() -> bool:
    architecture, column = _ARCHITECTURES[platform.machine()]

    def on(number: int | None, *body: _Instruction) -> list[_Instruction]:
        return [] if number is None else [(_IF_EQUAL, 0, len(body), number), *body]

    def allow_only(field: int, value: int) -> list[_Instruction]:
        return [(_LOAD, 0, 0, field), (_IF_EQUAL, 1, 0, value), (_RETURN, 0, 0, _DENY)]

    allow = (_RETURN, 0, 0, _ALLOW)
    # CUDA listens on a local socket. Only one for datagrams could send without `connect`.
    no_datagrams = [(_LOAD, 0, 0, _SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *on(_SOCK_DGRAM, (_RETURN, 0, 0, _DENY))]
    program = [
        *allow_only(_ARCHITECTURE, architecture),
        (_LOAD, 0, 0, _NUMBER),
        *(step for numbers in _DENIED.values() for step in on(numbers[column], (_RETURN, 0, 0, _DENY))),
        *(step for numbers in _IGNORED.values() for step in on(numbers[column], (_RETURN, 0, 0, _SKIP))),
        *on(_SOCKET[column], *allow_only(_FIRST_ARGUMENT, _AF_UNIX), *no_datagrams, allow),
        *on(_KILL[column], *allow_only(_FIRST_ARGUMENT, os.getpid()), allow),
        *on(_TGKILL[column], *allow_only(_FIRST_ARGUMENT, os.getpid()), allow),
        allow,
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    return _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(header)) == 0
