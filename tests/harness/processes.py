"""Asking about, and ending, processes that a test started and that may end by themselves at any moment."""

import contextlib

import psutil


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
