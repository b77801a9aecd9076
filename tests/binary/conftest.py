import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.binary import inside
from tests.paths import BINARY

NOBODY = 65534


@pytest.fixture(autouse=True)
def built(sandbox):
    assert BINARY.exists(), "run `make build`"


@pytest.fixture
def public_dir():
    """A folder that any user can enter and write in, unlike pytest's own."""
    with tempfile.TemporaryDirectory(prefix="muster-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.fixture
def program(public_dir):
    return Path(shutil.copy(BINARY, public_dir))


@pytest.fixture
def bare(public_dir):
    """Options for `subprocess`: not root, and no environment, so neither a PATH nor a HOME."""
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    return {"env": {}, "cwd": public_dir, "text": True, "stdout": subprocess.PIPE, **user}


@pytest.fixture(params=["single file", *["package"] * (sys.platform == "linux")])
def run_inside(request, public_dir, bare):
    interpreter = (inside.package_interpreter if request.param == "package" else inside.interpreter)(public_dir)
    return lambda code: subprocess.run([interpreter], input=code, stderr=subprocess.PIPE, **bare)
