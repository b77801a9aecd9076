"""Looking into the built binary, and running other code in it."""

import subprocess
import sys
import zipfile

from PyInstaller.archive.readers import CArchiveReader

from tests.paths import BINARY, RUNTIME

_COMPILE = """
import marshal, sys
sys.stdout.buffer.write(marshal.dumps(compile("import sys; exec(sys.stdin.read())", "inside", "exec")))
"""
_IN_PACKAGE = """
import marshal, os, sys
main = os.path.join(os.path.dirname(sys.executable), "main.pyc")
stdout, sys.stdout, sys.argv = sys.stdout, open(os.devnull, "w"), [main, "--version"]
try:
    exec(marshal.loads(open(main, "rb").read()[16:]), {"__file__": main, "__name__": "main"})
except SystemExit:
    pass
sys.stdout = stdout
exec(sys.stdin.read(), {})
"""


def files():
    """What the binary unpacks at each start: name -> (stored size, whether it is compressed)."""
    entries = CArchiveReader(str(BINARY)).toc.items()
    return {name: (entry[1], bool(entry[3])) for name, entry in entries if name != "tree.zip"}


def modules():
    return set(CArchiveReader(str(BINARY)).open_embedded_archive("PYZ.pyz").toc)


def content(name):
    return CArchiveReader(str(BINARY)).extract(name)


def interpreter(folder):
    """A copy of the binary that runs the Python code on its standard input. Only its entry script differs."""
    program, script = BINARY.read_bytes(), content("__main__")
    other = subprocess.check_output([RUNTIME / "bin" / "python", "-I", "-c", _COMPILE])
    assert program.count(script) == 1 and len(other) <= len(script)
    path = folder / "interpreter"
    path.write_bytes(program.replace(script, other.ljust(len(script), b"\0")))
    path.chmod(0o755)
    if sys.platform == "darwin":
        subprocess.run(["codesign", "--force", "--sign", "-", path], check=True)
    return path


def package_interpreter(folder):
    """The same for the installed package. It runs the package's main script first, for its importer."""
    with zipfile.ZipFile(BINARY) as archive:
        archive.extractall(folder)
    (folder / BINARY.name).chmod(0o755)
    (folder / "inside.py").write_text(_IN_PACKAGE)
    path = folder / "interpreter"
    path.write_text(f"#!/bin/sh\nLD_LIBRARY_PATH={folder} exec {folder / BINARY.name} -I -S {folder}/inside.py\n")
    path.chmod(0o755)
    return path
