"""Looking for a secret in whatever a CLI leaves behind."""

import json
import zipfile

from tests.sandbox.ci import laid_open


def holds(data, secret):
    """As it is, escaped for JSON or in base64, at any depth. Of a key, one line is enough."""
    text = laid_open(data)
    lines = [line for line in secret.splitlines() if not line.startswith("-----")]
    telling = lines[2:-1] or lines  # keys of one type begin alike
    return any(form in text for line in telling for form in (line, json.dumps(line)[1:-1]))


def traces(w):
    """Name -> content, for each file of the workspace, each member of its saved plan, and the plan as it is shown."""
    found = {path.name: path.read_bytes() for path in w.dir.iterdir() if path.is_file()}
    with zipfile.ZipFile(w.dir / "plan.bin") as plan:
        found |= {f"plan.bin/{name}": plan.read(name) for name in plan.namelist()}
    return found | {f"show {how}": w.run("show", how, "plan.bin").stdout for how in ("-json", "-no-color")}


def places(found, secret):
    return sorted(name for name, data in found.items() if holds(data, secret))
