"""Writing refreshed tokens into a kubeconfig file, beside kubectl and other providers that may do the same."""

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
def turn(path: str) -> Iterator[None]:
    """A refresh token may work only once, so providers take turns from reading it to saving the next.

    kubectl's own lock is not held for that long: it is a file, which a killed process would leave behind.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # not every file system has locks
            if path:
                folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def require_unlocked(path: str) -> None:
    end = time.monotonic() + LOCK_SECONDS
    while path and os.path.lexists(f"{path}.lock"):
        if time.monotonic() > end:
            raise ProviderError(
                f"{path}.lock keeps new tokens from being saved.", "If no kubectl is running, remove it."
            )
        time.sleep(0.05)


def save(path: str, user: str, tokens: dict[str, str]) -> str:
    """What kept it from saving them, if anything did."""
    import yaml

    lock, real = Path(f"{path}.lock"), Path(path).resolve()
    try:
        require_unlocked(path)
        lock.touch(0, exist_ok=False)
        try:
            with real.open("r+b") as file:  # a file that is read-only stays as it is
                text = _edited(file.read(), user, tokens)
            _replace(real, text)
        finally:
            lock.unlink()
    except OSError as error:
        return str(error.strerror)
    except (ProviderError, yaml.YAMLError, LookupError):
        return "another program is changing the file"
    return ""


def _edited(text: bytes, user: str, tokens: dict[str, str]) -> bytes:
    """Edits nodes, since Python and Go read some bare values differently. Comments go, as they do under kubectl."""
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
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".muster-") as folder:
        with open(new := Path(folder, path.name), "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(path, new)
        try:
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
            new.replace(path)
        except OSError:  # someone else's file, or one that is mounted into a container by itself
            path.write_bytes(text)
