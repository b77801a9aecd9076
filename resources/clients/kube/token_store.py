"""Saves refreshed OIDC tokens in a kubeconfig file that kubectl and other provider processes may be writing too."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfplugin import ProviderError

LOCK_SECONDS = 5


@contextlib.contextmanager
def refresh_lock(path: str) -> Iterator[None]:
    """Keep other provider processes out between reading a refresh token and saving the next: it may work only once.

    kubectl's lock is not taken for that long, because it is a file that a killed process would leave behind.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # not every file system has locks
            if path:
                folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def wait_unlocked(path: str) -> None:
    """Wait until kubectl's lock file for this kubeconfig is gone."""
    deadline = time.monotonic() + LOCK_SECONDS
    while path and os.path.lexists(f"{path}.lock"):
        if time.monotonic() > deadline:
            summary = f"{path}.lock prevents new tokens from being saved."
            raise ProviderError(summary, "If no kubectl is running, remove it.", code="kubeconfig_locked")
        time.sleep(0.05)


def save_tokens(path: str, user: str, tokens: dict[str, str]) -> str:
    """Write the tokens to the kubeconfig, under kubectl's lock. Return an error message, or ""."""
    import yaml

    lock, real = Path(f"{path}.lock"), Path(path).resolve()
    try:
        wait_unlocked(path)
        lock.touch(0, exist_ok=False)
        try:
            with real.open("r+b") as file:  # opened for writing, so that a read-only file is not replaced
                text = _with_tokens(file.read(), user, tokens)
            _replace(real, text)
        finally:
            lock.unlink()
    except OSError as error:
        return str(error.strerror)
    except (ProviderError, yaml.YAMLError, LookupError):
        return "another program is changing the file"
    return ""


def _with_tokens(text: bytes, user: str, tokens: dict[str, str]) -> bytes:
    """Return the kubeconfig's text with the new tokens. Comments are lost, as they are under kubectl.

    It edits YAML nodes and not values, because Python and Go read some unquoted values differently.
    """
    import yaml

    def under(node: Any, *keys: str) -> Any:
        for key in keys:
            yaml.SafeLoader("").flatten_mapping(node)
            node = {name.value: value for name, value in node.value}[key]
        return node

    def quoted(value: str) -> yaml.Node:
        return yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')

    documents = list(yaml.compose_all(text, yaml.CSafeLoader))
    for each in under(documents[0], "users").value:
        if under(each, "name").value == user:
            config = under(each, "user", "auth-provider", "config")
            config.value = [pair for pair in config.value if pair[0].value not in tokens]
            config.value += [(quoted(key), quoted(value)) for key, value in tokens.items()]
    edited: bytes = yaml.serialize_all(documents, width=1 << 30, allow_unicode=True, encoding="utf-8")
    return edited


def _replace(path: Path, text: bytes) -> None:
    """Replace a file atomically, keeping its mode and owner. If that is not possible, overwrite it in place."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".muster-") as folder:
        with open(new := Path(folder, path.name), "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(path, new)
        try:
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
            new.replace(path)
        except OSError:  # the file has another owner, or is bind-mounted into a container
            path.write_bytes(text)
