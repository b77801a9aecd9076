"""Installs a provider into a filesystem mirror, where both Terraform and OpenTofu find it."""

import contextlib
import errno
import fcntl
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfplugin.handlers.provider import Provider
from tfplugin.tools.package import INSIDE, Package, mode


class InUseError(Exception):
    """A provider is running from the folder, and would load a mixture of two builds if it were replaced."""


def platform() -> str:
    machine = os.uname().machine
    return f"{sys.platform}_{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(machine, machine) }"


def user_mirror() -> str:
    """Return the mirror that both CLIs search by default."""
    return os.path.expanduser("~/.terraform.d/plugins")


def executable_name(provider: Provider) -> str:
    return f"terraform-provider-{provider.name}_v{provider.version}"


def install(program: str, providers: Sequence[Provider], mirror: str) -> list[str]:
    """Write each provider's package, unless it is there already, and return the paths of the executables."""
    package = Package(Path(program))
    paths = [
        Path(mirror, address, provider.version, platform(), executable_name(provider))
        for provider in providers
        for address in provider.full_addresses
    ]
    with _locked(mirror):
        stale = [path for path in paths if not _is_installed(path, package.files(path.name))]
        for path in stale:
            _require_idle(path)
        written: dict[bytes, Path] = {}
        for path in stale:
            _replace(path, package.files(path.name), written)
    return list(map(str, paths))


@contextlib.contextmanager
def _locked(mirror: str) -> Iterator[None]:
    with contextlib.suppress(FileExistsError):
        os.makedirs(mirror)
    descriptor = os.open(mirror, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with contextlib.suppress(OSError):  # network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _present(executable: Path) -> list[Path]:
    return [path for path in (executable, *executable.with_name(INSIDE).rglob("*")) if path.is_file()]


def _is_installed(executable: Path, files: Mapping[str, bytes]) -> bool:
    present = {str(path.relative_to(executable.parent)): path for path in _present(executable)}
    return present.keys() == files.keys() and all(
        (path.read_bytes(), path.stat().st_mode & 0o777) == (files[name], mode(files[name]))
        for name, path in present.items()
    )


def _require_idle(executable: Path) -> None:
    for path in _present(executable):
        try:
            os.close(os.open(path, os.O_WRONLY))
        except OSError as error:
            if error.errno == errno.ETXTBSY:
                raise InUseError(executable.parent) from None


def _replace(executable: Path, files: Mapping[str, bytes], written: dict[bytes, Path]) -> None:
    """Write a package beside the old one, and then swap them. A file that is already `written` becomes a hard link."""
    folder = executable.parent
    staged = folder.with_name(f".new-{folder.name}")  # outside what the lock file's checksum covers
    shutil.rmtree(staged, ignore_errors=True)
    try:
        for name, content in files.items():
            (path := staged / name).parent.mkdir(parents=True, exist_ok=True)
            if content in written:
                os.link(written[content], path)
            else:
                path.write_bytes(content)
                path.chmod(mode(content))
        folder.mkdir(exist_ok=True)
        for source, target in ((folder / INSIDE, staged / "old"), (staged / INSIDE, folder / INSIDE)):
            with contextlib.suppress(FileNotFoundError):
                source.rename(target)
        (staged / executable.name).replace(executable)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    written |= {content: folder / name for name, content in files.items()}
