"""The system calls that Python 3.11 lacks, and `ip`."""

import concurrent.futures
import ctypes
import os
import platform
import socket
import struct
import subprocess

MOUNTS, CGROUP, HOSTNAME, IPC, PIDS, NETWORK = 0x20000, 0x2000000, 0x4000000, 0x8000000, 0x20000000, 0x40000000
READ_ONLY, HARDENED, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0xE, 0x20, 0x1000, 0x4000, 0x40000, 0x100000
_CHOWN = {"x86_64": (0xC000003E, (92, 93, 94, 260)), "aarch64": (0xC00000B7, (54, 55))}
_LIBC = ctypes.CDLL(None, use_errno=True)


def unshare(kinds):
    _call("unshare", kinds)


def adopt_orphans():
    _call("prctl", 36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def end_with_parent():
    _call("prctl", 1, 9, 0, 0, 0)  # PR_SET_PDEATHSIG, SIGKILL


def ignore_chown():
    """From now on, in this process and its children, a change of a file's owner succeeds and does nothing."""
    architecture, calls = _CHOWN[platform.machine()]
    load, if_equal, give, allow, succeed = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [(load, 0, 0, 4), (if_equal, 0, len(calls) + 1, architecture), (load, 0, 0, 0)]
    steps += [(if_equal, len(calls) - at, 0, number) for at, number in enumerate(calls)]
    steps += [(give, 0, 0, allow), (give, 0, 0, succeed)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    _call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)  # PR_SET_SECCOMP, a BPF filter


def mount(source, target, kind="", flags=0, options=""):
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), options.encode() or None)


def bind(source, target, flags=0):
    mount(source, target, flags=BIND | flags)


def listen(namespace, address):
    """A listening socket in the network namespace of this file descriptor, for use from any other."""

    def inside():
        _call("setns", namespace, NETWORK)
        return socket.create_server(address, backlog=256)

    return _in_a_new_thread(inside)


def connect(namespace, address):
    def inside():
        _call("setns", namespace, NETWORK)
        return socket.create_connection(address)

    return _in_a_new_thread(inside)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def _in_a_new_thread(function):
    """Without root, a thread cannot return to the host's namespace."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def _call(name, *arguments):
    if getattr(_LIBC, name)(*arguments):
        raise OSError(number := ctypes.get_errno(), f"{name}{arguments}: {os.strerror(number)}")
