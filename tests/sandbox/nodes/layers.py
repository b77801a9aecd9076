"""Makes the layers of the local images, each a tar file in `.tools/images`. Every file in them belongs to root."""

import asyncio
import io
import json
import os
import shlex
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.paths import IMAGES, NODE_PACKAGES
from tests.sandbox.nodes import programs
from tests.sandbox.nodes.oci import Blob

DEBIAN = {
    "debian": "python3 python-is-python3 iproute2 curl wget ca-certificates git procps",
    "openssh": "openssh-client openssh-server",
    "openmpi4": "openmpi-bin python3-mpi4py",
}
"""Each of these lies on the one before it."""
CONDA = {
    "openmpi5": "python=3.12 openmpi=5.0 mpi4py",
    "mpich": "python=3.12 mpich=4.3 mpi4py",
    "torch": "python=3.12 pytorch-cpu=2.8 nomkl numpy",
    "ray": "python=3.11 ray-default=2.54",
}
CONDA_PREFIX = "/opt/conda"
_NO_GPU = Path(__file__).with_name("no_gpu.py")
_UNUSED = (".a", "conda/include", "torch/include", "conda/conda-meta", "share/man", "share/doc", "/jars")


def path(name):
    return IMAGES / f"{name}.tar"


def build(name):
    """Unless it has been built from the same recipe."""
    recipe = json.dumps(DEBIAN) if name in DEBIAN else CONDA.get(name) or _NO_GPU.read_text() * (name == "no-gpu")
    if path(name).exists() and (noted := path(name).with_suffix(".recipe")).exists() and noted.read_text() == recipe:
        return
    print(f"Building the image layer {name}", flush=True)
    IMAGES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=IMAGES) as folder:
        work = Path(folder)
        if name in DEBIAN:
            _debian(work)
        else:
            with tarfile.open(work / f"{name}.tar", "w") as layer:
                _conda(layer, work / "prefix", CONDA[name]) if name in CONDA else _FILES[name](layer)
        for each in work.glob("*.tar"):
            digest = Blob("", each.stat().st_size, each).hashed().digest
            (IMAGES / each.name).with_suffix(".digest").write_text(digest)
            each.rename(IMAGES / each.name)
            (IMAGES / each.name).with_suffix(".recipe").write_text(recipe)


def _debian(work):
    """One installation, of which tar takes what is new after each step."""
    skipped = "./dev/* ./proc/* ./sys/* ./layer* ./etc/ssh/ssh_host_* ./var/cache/apt ./var/lib/apt/lists"
    tar = 'tar -C "$1" -cf "$1/layer.tar" --owner=0 --group=0 --numeric-owner --warning=none'
    tar += "".join(f" --exclude={shlex.quote(each)}" for each in skipped.split())
    (first, packages), *later = DEBIAN.items()
    hooks = [f'touch "$1/layer.tar" && {tar} .', f"download /layer.tar {shlex.quote(f'{work}/{first}.tar')}"]
    for name, more in later:
        hooks += [
            'touch "$1/layer.start"',
            f'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get install -qq -o DPkg::Chroot-Directory="$1" {more} >/dev/null',
            f'{tar} --newer="$1/layer.start" .',
            f"download /layer.tar {shlex.quote(f'{work}/{name}.tar')}",
        ]
    options = [f"--customize-hook={each}" for each in hooks]
    options += [f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "man", "locale")]
    if not Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists():
        options.append(f"--keyring={NODE_PACKAGES}/usr/share/keyrings/debian-archive-keyring.gpg")
    command = [
        "mmdebstrap",
        "--quiet",
        "--variant=essential",
        f"--include={packages}",
        *options,
        "bookworm",
        os.devnull,
    ]
    # Root's mounts stay in a namespace. For another user, mmdebstrap makes one from /etc/subuid.
    command = [*command, "--mode=unshare"] if os.geteuid() else ["unshare", "--mount", *command, "--mode=root"]
    subprocess.run(command, env=os.environ | {"PATH": programs.PATH}, check=True)


def _conda(layer, prefix, packages):
    from tfplugin.tools import conda  # slow, and each node imports this file

    def kept(entry):
        unused = entry.name.endswith(_UNUSED)
        return None if unused else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    asyncio.run(conda.create(packages.split(), prefix, alternative_target_prefix=CONDA_PREFIX))
    # A container would otherwise compile each module that it imports, at every start.
    compiler = [prefix / "bin/python", "-m", "compileall", "-qq", "-s", prefix, "-p", CONDA_PREFIX]
    subprocess.run([*compiler, "-x", "/tests?/", *prefix.glob("lib/python3.??")], check=False, capture_output=True)
    layer.add(prefix, CONDA_PREFIX.lstrip("/"), filter=kept)
    _add(layer, "etc/profile.d/conda.sh", f"PATH={CONDA_PREFIX}/bin:$PATH\n".encode())


def _busybox(layer):
    program = Path(programs.find("busybox"))
    for folder, mode in {"bin": 0o755, "etc": 0o755, "tmp": 0o1777}.items():
        _add(layer, folder, type=tarfile.DIRTYPE, mode=mode)
    _add(layer, "bin/busybox", program.read_bytes(), mode=0o755)
    _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
    for applet in set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}:
        _add(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")


def _no_gpu(layer):
    _add(layer, f"{CONDA_PREFIX[1:]}/lib/python3.12/site-packages/sitecustomize.py", _NO_GPU.read_bytes())


def _add(layer, name, content=b"", **fields):
    entry = tarfile.TarInfo(name)
    for field, value in (fields | {"size": len(content)}).items():
        setattr(entry, field, value)
    layer.addfile(entry, io.BytesIO(content))


_FILES = {"busybox": _busybox, "no-gpu": _no_gpu}
