"""The registry mirror that containerd asks first. So a node unpacks an image only when a Pod needs it.

It has the user's tar files and the local images. It also passes on what a registry on the host's loopback has, since
`localhost` means something else on a node.
"""

import contextlib
import http.client
import http.server
import re
import shutil
import urllib.parse

from tests.sandbox.nodes import archives, images
from tests.sandbox.nodes.oci import MANIFEST


class Mirror:
    def __init__(self, folder):
        self._folder, self._files, self._blobs = folder, {}, {}

    def answer(self, connection):
        _Handler(connection, ("node", 0), self)

    def find(self, repository, reference):
        if reference.startswith("sha256:"):
            return self._blobs.get(reference)
        name = f"{repository}:{reference}"
        image = self._loaded().get(name) or images.find(name, substitutes=self._folder.setting("substitutes"))
        if image:
            self._blobs |= {each.digest: each for each in (image.manifest, *image.blobs)}
        return image and image.manifest

    def _loaded(self):
        found = {}
        for path in (link.resolve() for link in sorted(self._folder.archives.iterdir()) if link.exists()):
            if (key := (path, path.stat().st_mtime_ns)) not in self._files:
                self._files[key] = archives.read(path)
            found |= self._files[key]
        return found


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        registry = dict(urllib.parse.parse_qsl(url.query)).get("ns", "")
        asked = re.fullmatch(r"/v2/(.+)/(manifests|blobs)/([^/]+)", url.path)
        if asked and (blob := self.server.find(f"{registry}/{asked[1]}", asked[3])):
            kind = "application/octet-stream"
            if asked[2] == "manifests":
                document = blob.document()
                kind = document.get(
                    "mediaType", MANIFEST if "layers" in document else MANIFEST.replace("manifest", "index")
                )
            self._begin(200, {"Content-Type": kind, "Content-Length": blob.size, "Docker-Content-Digest": blob.digest})
            self.wfile.writelines(blob.chunks() if self.command == "GET" else ())
        elif re.fullmatch(r"(localhost|127\.0\.0\.1):\d+", registry):
            with contextlib.closing(http.client.HTTPConnection(registry)) as upstream:
                upstream.request(self.command, url.path, headers=dict(self.headers) | {"Host": registry})
                answer = upstream.getresponse()
                self._begin(answer.status, {k: v for k, v in answer.getheaders() if k.lower() != "transfer-encoding"})
                shutil.copyfileobj(answer, self.wfile)
        else:
            self._begin(404, {"Content-Length": 0})

    do_HEAD = do_GET

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
