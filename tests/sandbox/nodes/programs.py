"""Where the programs of a real node are: in `.tools`, or else on the PATH."""

import os
import shutil

from tests.paths import CONDA_BIN, NODE_PACKAGES, NODE_TOOLS

_FOLDERS = (NODE_TOOLS / "bin", CONDA_BIN.resolve(), *(NODE_PACKAGES / each for each in ("usr/bin", "usr/sbin", "bin")))
PATH = os.pathsep.join([*map(str, _FOLDERS), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def restarted(*command):
    """Kubernetes' programs exit if what they need is slow to answer, and count on being started again."""
    return [
        "sh",
        "-c",
        'for _ in 1 2 3 4; do "$@"; echo "$1 exited with code $?"; sleep 1; done; exit 1',
        "sh",
        *command,
    ]


def find(name):
    return shutil.which(name, path=PATH)
