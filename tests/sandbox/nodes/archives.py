"""Reads the images in a tar file, as `docker save` writes it or in the OCI layout."""

import json
import posixpath
import tarfile
from pathlib import Path

from tests.sandbox.nodes.oci import Blob, Image, full_name

_NAME, _TAG = "io.containerd.image.name", "org.opencontainers.image.ref.name"


def read(path):
    """Full name -> Image. One with no name gets the file's, as `trainer:latest` for trainer.tar."""
    path = Path(path)
    try:
        with tarfile.open(path, "r:") as archive:
            entries = {posixpath.normpath(each.name): each for each in archive}
    except tarfile.TarError:
        raise ValueError(f"{path} is not a tar file. If it is compressed, unpack it first.") from None

    def blob(name, digest=""):
        entry = entries[posixpath.normpath(name)]
        if entry.issym():
            return blob(posixpath.join(posixpath.dirname(name), entry.linkname), digest)
        found = Blob(digest, entry.size, path, entry.offset_data)
        return found if digest else found.hashed()

    try:
        if "manifest.json" in entries:
            return dict(_docker(blob, path.stem.lower()))
        stored = [blob(name, ":".join(name.split("/")[1:])) for name in entries if name.startswith("blobs/sha256/")]
        return dict(_oci(blob("index.json").document(), stored, path.stem.lower()))
    except (KeyError, TypeError, json.JSONDecodeError):
        raise ValueError(f"{path} holds no image. Write one with `docker save` or `podman save`.") from None


def _docker(blob, unnamed):
    for each in blob("manifest.json").document():
        image = Image.of(blob(each["Config"]), [blob(name) for name in each["Layers"]])
        yield from ((full_name(name), image) for name in each.get("RepoTags") or [unnamed])


def _oci(index, stored, unnamed):
    by_digest = {each.digest: each for each in stored}
    for each in index["manifests"]:
        notes = each.get("annotations", {})
        name = notes.get(_NAME) or notes.get(_TAG, "latest")
        is_tag = not set(name) & {"/", ":"}
        yield full_name(f"{unnamed}:{name}" if is_tag else name), Image(by_digest[each["digest"]], stored)
