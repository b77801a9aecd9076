"""kjob's recorded cases, and the objects that a run's flags make."""

import json
import shlex
from pathlib import Path

from resources.kjob.run import build
from resources.kjob.run.flags import Flags
from tests.harness.diagnostics import raises

RECORDED = json.loads(Path(__file__).with_name("cases.json").read_text())
CASES = {case["name"]: case for case in RECORDED["cases"]}
LAUNCH = build.LaunchValues("lab", "ada", "2026-01-02T03:04:05Z", "xxxxx", 12345678)


def arguments(case):
    given = {name.replace("-", "_"): value for name, value in case["flags"].items()}
    if "cmd" in given:
        given["cmd"] = shlex.split(given["cmd"])
    return given | {key: case[key] for key in ("profile", "mode", "script") if key in case}


def make(profile="p", mode="Slurm", objects=(), **flags):
    """The objects of a run. `objects` add to the recorded ones, or take their place."""
    held = {(each["kind"], each["metadata"]["name"]): each for each in (*RECORDED["objects"], *objects)}
    run = Flags(profile=profile, mode=mode, **flags)
    return build.build(run, LAUNCH, lambda kind, name: held[kind.name, name], lambda queues: queues[0])


def refusal(code, call, *given, **flags):
    """Assert that the call raises an error with this code, and return its text."""
    with raises(code) as caught:
        call(*given, **flags)
    return f"{caught.value.summary} {caught.value.detail}"


def pruned(value):
    """Without the nulls and empty objects that Go writes for what is unset."""
    if isinstance(value, list):
        return [pruned(item) for item in value]
    if isinstance(value, dict):
        return {key: pruned(item) for key, item in value.items() if item not in (None, {}) or key == "emptyDir"}
    return value
