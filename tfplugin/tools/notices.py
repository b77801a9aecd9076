"""Collects the licence texts of everything that the binary bundles. It runs in the build's conda environment."""

import importlib.metadata
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

HEADING = """\
This program bundles the libraries below, each with the notices that its own package carries.
glibc (the package `sysroot`) is AlmaLinux's build, unchanged but for its stripped symbols, and AlmaLinux publishes
its source. It is linked dynamically: you may replace the files in `_internal/glibc` with your own.
"""
_NOTICE = re.compile(r"(^|/)(licenses/[^/]+/[^/]+|(LICEN[CS]E|NOTICE|COPYING)[^/]*)$")


class Origin(NamedTuple):
    title: str
    files: set[Path]
    notices: list[Path]


def notices(sources: Iterable[Path], prefix: Path) -> str:
    """Return the text for `--notices`. Fail if a bundled file belongs to no package, or to one with no licence."""
    left, parts = {path.resolve() for path in sources}, [HEADING]
    for origin in sorted((*_wheels(), *_conda_packages(prefix))):
        if left & origin.files:
            if not origin.notices:
                raise SystemExit(f"{origin.title} is bundled, but has no licence text.")
            left -= origin.files
            parts += [f"{'=' * 80}\n{origin.title}\n{'=' * 80}"]
            parts += [path.read_text("utf-8", "replace") for path in sorted(origin.notices)]
    if left:
        raise SystemExit(f"These would be bundled, but are not the build's own: {', '.join(map(str, sorted(left)))}")
    return "\n".join(parts)


def _wheels() -> Iterator[Origin]:
    for each in importlib.metadata.distributions():
        files = {Path(str(file.locate())).resolve() for file in each.files or ()}
        texts = [path for path in files if ".dist-info/" in str(path) and _NOTICE.search(str(path))]
        yield Origin(f"{each.name} {each.version}", files, texts)


def _conda_packages(prefix: Path) -> Iterator[Origin]:
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        texts = [prefix / name for name in record["files"] if "share/licenses/" in name]
        texts += [each for each in (prefix / "licenses" / path.stem).rglob("*") if each.is_file()]
        files = {(prefix / name).resolve() for name in record["files"]}
        yield Origin(f"{record['name']} {record['version']} ({record['license']})", files, texts)
