"""All that the guest can reach: its seed, apt, the downloads, and the CI service with the side that agents see."""

import hashlib
import io
import os
import queue
import re
import threading
from pathlib import Path

from tests.emulated.image import PACKAGES
from tests.emulated.qemu import OUTSIDE
from tests.paths import REAL_CML
from tests.sandbox import web
from tests.sandbox.ci import TOKEN

REAL_SCRIPTS = os.environ.get("MUSTER_TEST_ACTIONS_RUNNER")
"""A checkout of actions/runner. Its own scripts then run around the stand-in for its listener."""

_STAND_INS = Path(__file__).with_name("stand_ins")
_REAL_CML = '#!/bin/sh\nNODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt exec node /opt/cml/bin/cml.js "$@"\n'


def stand_in(name, address):
    common = (_STAND_INS / "common.sh").read_text().replace(OUTSIDE, address)
    return common + (_STAND_INS / f"{name}.sh").read_text()


def _github_agent(address):
    import tarfile

    configure = '[[ $RUNNER_ALLOW_RUNASROOT ]] || exit 1\n[[ $1 == remove ]] || set -- configure "$@"\n'
    files = {
        "config.sh": f'#!/bin/bash\n{configure}exec "${{0%/*}}/bin/Runner.Listener" "$@"\n',
        "run.sh": (_STAND_INS / "github_run.sh").read_text(),
        "bin/Runner.Listener": stand_in("github", address),
        "bin/installdependencies.sh": "#!/bin/sh\ntouch /usr/lib/libicu.so\n",
    }
    if REAL_SCRIPTS:
        names = ("run.sh", "run-helper.sh.template", "safe_sleep.sh")
        files |= {name: Path(REAL_SCRIPTS, "src/Misc/layoutroot", name).read_text() for name in names}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Outside:
    """A test may set `stall`, a pattern for the paths that get no answer, and `altered`, one for wrong downloads.

    `files` has what is served by its path alone. `jobs` takes scripts, and `results` gives their output.
    `address` is where the agents reach this server.
    """

    def __init__(self, ci, driver, *, real_cml, address=OUTSIDE):
        self.ci, self.driver, self.entry, self.closed = ci, driver, None, threading.Event()
        self.stall = self.altered = None
        self.asked, self.jobs, self.results = [], queue.Queue(), queue.Queue()
        hub, lab = _github_agent(address), stand_in("gitlab", address).encode()
        ci.hub.checksum = hashlib.sha256(hub).hexdigest()
        listing = [f"{'0' * 64}\tbinaries/gitlab-runner-linux-amd64-fips"]
        listing += [f"{hashlib.sha256(lab).hexdigest()}\tbinaries/gitlab-runner-linux-amd64"]
        cml = _REAL_CML if real_cml and REAL_CML else stand_in("cml", address)
        self.cml_sha256 = hashlib.sha256(cml.encode()).hexdigest()
        self.files = {
            r"/iterative/cml/releases/download/v[\d.]+/cml-linux|/npm/cml": cml,
            r"/latest/api/token": "a session of the metadata service",
            r"/actions/runner/releases/download/.*linux-x64.*": hub,
            r"/latest/release\.sha256": "\n".join(listing),
            r"/latest/binaries/gitlab-runner-linux-amd64": lab,
        }

    def handle(self, request):
        path = request.path
        self.asked.append(path)
        if self.stall and re.search(self.stall, path):
            self.closed.wait()
            return None
        for pattern, data in list(self.files.items()):
            if re.fullmatch(pattern, path):
                data = data.encode() if isinstance(data, str) else data
                return web.Response(200, data + b"\n" * bool(self.altered and re.search(self.altered, path)))
        if path.startswith("/apt/") and (file := PACKAGES / Path(path).name).is_file():
            return web.Response(200, file.read_bytes())
        if path.startswith("/agent/"):
            said = getattr(self, f"_{path.removeprefix('/agent/')}")(request.body.decode(errors="replace"))
            return web.Response(403) if said is None else web.Response(200, said.encode())
        if request.headers["Host"] == "api.github.com":
            request = request._replace(target=f"/api/v3{request.target}")
        return self.ci.handle(request)

    def _register(self, body):
        token, name, labels = body.split(" ", 2)
        if token == TOKEN:  # the stand-in for CML
            self.entry = self.ci.add(self.driver, name, labels.split(","))
        else:
            self.entry = self.ci.hub.register(token, name, labels.split(","))
        return self.entry and self.entry.credential

    def _connect(self, credential):
        if not (known := self.ci.find(credential=credential or self.entry.credential)):
            return None
        self.entry, known[0].status = known[0], "online"
        return ""

    def _leave(self, token):
        return "" if (not token or token in self.ci.hub.tokens) and self.ci.remove(id=self.entry.id) else None

    def _job(self, _):
        try:
            job = self.jobs.get(timeout=3)
        except queue.Empty:
            return ""
        self.entry.busy = True
        return job

    def _result(self, output):
        self.entry.busy = False
        if self.entry.one_use:
            self.ci.remove(id=self.entry.id)
        self.results.put(output)
        return ""
