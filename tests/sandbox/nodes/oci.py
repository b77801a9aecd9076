"""Images as a registry serves them: blobs, and a manifest that lists them."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG, _LAYER = "application/vnd.oci.image.config.v1+json", "application/vnd.oci.image.layer.v1.tar"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


class Blob(NamedTuple):
    """`source` is the content, or a file that has it at `offset`."""

    digest: str
    size: int
    source: bytes | Path
    offset: int = 0

    @classmethod
    def of(cls, document):
        content = json.dumps(document).encode()
        return cls(f"sha256:{hashlib.sha256(content).hexdigest()}", len(content), content)

    def chunks(self):
        if isinstance(self.source, bytes):
            yield self.source
            return
        with self.source.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.size, 1 << 20):
                yield file.read(min(1 << 20, self.size - start))

    def hashed(self):
        total = hashlib.sha256()
        for each in self.chunks():
            total.update(each)
        return self._replace(digest=f"sha256:{total.hexdigest()}")

    def document(self):
        return json.loads(b"".join(self.chunks()))

    def descriptor(self, kind):
        return {"mediaType": kind, "digest": self.digest, "size": self.size}


class Image(NamedTuple):
    manifest: Blob
    blobs: list[Blob]

    @classmethod
    def of(cls, config, layers):
        listed = [each.descriptor(_LAYER + _COMPRESSIONS.get(next(each.chunks())[:2], "")) for each in layers]
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config.descriptor(_CONFIG), "layers": listed}
        return cls(Blob.of(manifest), [config, *layers])


def full_name(name):
    """`python` is `docker.io/library/python:latest`."""
    first, slash, _ = name.partition("/")
    if not (slash and (first == "localhost" or "." in first or ":" in first)):
        name = f"docker.io/{name}"
    if name.startswith("docker.io/") and name.count("/") == 1:
        name = name.replace("/", "/library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
