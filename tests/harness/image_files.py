"""An image of tests.sandbox.nodes, in the forms in which a user brings theirs."""

import io
import json
import tarfile

from tests.sandbox import web
from tests.sandbox.nodes.oci import MANIFEST


def docker_archive(path, image, *names):
    config, *layers = files = [f"{each.digest[7:]}/layer.tar" for each in image.blobs]
    manifest = [{"Config": config, "RepoTags": names or None, "Layers": layers}]
    _write(path, dict(zip(files, map(_content, image.blobs), strict=True)) | {"manifest.json": _json(manifest)})


def oci_archive(path, image, name):
    listed = image.manifest.descriptor(MANIFEST) | {"annotations": {"org.opencontainers.image.ref.name": name}}
    files = {f"blobs/{each.digest.replace(':', '/')}": _content(each) for each in (image.manifest, *image.blobs)}
    index = {"schemaVersion": 2, "manifests": [listed]}
    _write(path, files | {"index.json": _json(index), "oci-layout": _json({"imageLayoutVersion": "1.0.0"})})


def registry(repository, tag, image):
    """What a web.Server calls."""
    held = {f"blobs/{each.digest}": each for each in image.blobs}
    held |= {f"manifests/{each}": image.manifest for each in (tag, image.manifest.digest)}

    def answer(request):
        if not (blob := held.get(request.path.removeprefix(f"/v2/{repository}/"))):
            return web.Response(404)
        return web.Response(200, _content(blob), {"Content-Type": MANIFEST, "Docker-Content-Digest": blob.digest})

    return answer


def _content(blob):
    return b"".join(blob.chunks())


def _json(document):
    return json.dumps(document).encode()


def _write(path, files):
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
