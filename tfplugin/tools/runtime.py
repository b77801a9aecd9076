"""Installs the Python and the libraries that go into the binary: python -m tfplugin.tools.runtime PREFIX

None of them needs a glibc after 2.17.
"""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tfplugin.tools.conda import create

MACHINE = platform.machine()
CONDA = ["python==3.14.8", "libpython==3.14.8", "openssl==3.6.5", "pip==26.2.1"]
CONDA_LINUX = ["binutils==2.46.1", "libgcc==16.2.0", "libstdcxx==16.2.0"]
CONDA_LINUX += [f"sysroot_linux-{MACHINE.replace('x86_64', '64')}==2.34"]
WHEELS_LINUX = [f"--platform={tag}_{MACHINE}" for tag in ("manylinux_2_17", "manylinux2014", "manylinux_2_5")]
NOWHERE = "/nonexistent"
"""The prefix that is compiled into libraries. OpenSSL would obey a file that someone puts at the build's own path."""


def main(prefix: Path) -> None:
    linux = sys.platform == "linux"
    shutil.rmtree(prefix, ignore_errors=True)
    asyncio.run(create(CONDA + CONDA_LINUX * linux, prefix, alternative_target_prefix=NOWHERE))
    for record in prefix.glob("conda-meta/*.json"):  # conda leaves the licences in its cache
        if (licences := Path(json.loads(record.read_bytes())["extracted_package_dir"], "info", "licenses")).is_dir():
            shutil.copytree(licences, prefix / "licenses" / record.stem)

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [pin for pin in project["optional-dependencies"]["build"] if "installer" in pin]
    site = next(prefix.glob("lib/python3.*/site-packages")).resolve()
    options = ["--quiet", "--root-user-action=ignore", "--no-compile", "--only-binary=:all:", f"--target={site}"]
    pip = [str(prefix / "bin" / "python"), "-I", "-m", "pip", "install"]
    subprocess.run([*pip, *options, *WHEELS_LINUX * linux, *wanted], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
    os._exit(0)  # as in conda.py
