"""The builder against what kjob's own made of the same input."""

import copy

import pytest

from resources.kjob.run import labels
from tests.harness.diagnostics import raises
from tests.unit.kjob_run.support import CASES, RECORDED, arguments, make, pruned, refusal

REFUSALS = {
    "required cmd missing": ("missing_required_flag", "cmd", "cmd"),
    "mode not in profile": ("mode_not_supported", "mode", "RayJob"),
    "array 5-1": ("invalid_range", "array", "5-1"),
    "time 1h": ("invalid_time_limit", None, "1h"),
    "mem=1G mem_per_task=1G": ("conflicting_arguments", "mem_per_task", "mem."),
    "sbatch refused": ("needs_slurm_controller", "script", "Line 2: sbatch"),
    "required label not enforced": ("missing_required_flag", "pod_template_label", "pod_template_label"),
    "unknown worker group": ("unknown_worker_group", "replicas", "'nope'"),
}


def pod(objects):
    return objects[0]["spec"]["template"]["spec"]


QUIRKS = {
    "cmd quotes": (lambda o: pod(o)["containers"][0]["command"], ["sh", "-c", "echo hi"]),
    "interactive drops template labels": (lambda o: [o[0]["metadata"]["labels"][k] for k in ("team", "a")], ["x", "b"]),
}


def as_kjobctl_finds(objects):
    """A Slurm run has kjob's names and labels, and nothing else of kjob's: tests/slurm checks the rest."""
    own = [{key: value for key, value in each["metadata"]["labels"].items() if "kjobctl" in key} for each in objects]
    return [(each["kind"], each["metadata"]["name"]) for each in objects], own


@pytest.mark.parametrize("name", CASES)
def test_recorded_case(name):
    case, flags = CASES[name], arguments(CASES[name])
    if name in REFUSALS:
        assert case["quirk"] or "error" in case
        code, attribute, fact = REFUSALS[name]
        with raises(code, at=attribute) as caught:
            make(**flags)
        assert fact in caught.value.summary
    elif "script" in case:
        built = make(**flags)
        assert built[1]["data"]["script"] == case["script"]
        if "objects" in case:
            assert as_kjobctl_finds(built[:3]) == as_kjobctl_finds(case["objects"])
            assert built[0]["metadata"]["annotations"].items() >= case["objects"][0]["metadata"]["annotations"].items()
    elif case["quirk"]:
        select, expected = QUIRKS[name]
        assert select(make(**flags)) == expected
    else:
        assert pruned(make(**flags)) == pruned(case["objects"])


def test_building_leaves_the_templates_alone():
    before = copy.deepcopy(RECORDED)
    make(script="#SBATCH -n 2 --mem=1G --gres=gpu:1\ntrue")
    make(mode="RayJob", replicas={"g": 2}, pod_template_label={"a": "b"})
    assert before == RECORDED


def test_ray_pods_get_labels_and_the_entrypoint_keeps_its_words():
    spec = make(mode="RayJob", cmd=["python", "-c", "print('$HOME')"], pod_template_label={"a": "b"})[0]["spec"]
    groups = spec["rayClusterSpec"]["headGroupSpec"], *spec["rayClusterSpec"]["workerGroupSpecs"]
    assert [group["template"]["metadata"] for group in groups] == [{"labels": {"a": "b"}}] * 2
    assert spec["entrypoint"].endswith(" python -c print%28%27%24HOME%27%29")  # test_pod_specs.py decodes such words


def test_flags_that_do_not_fit():
    assert "mode Job" in refusal("flag_not_in_mode", make, mode="Job", nodes=2)
    assert "raycluster" in refusal("conflicting_arguments", make, mode="RayJob", raycluster="c", localqueue="q")


def test_required_flags():
    def requiring(mode, template, flag):
        spec = {"supportedModes": [{"name": mode, "template": template, "requiredFlags": [flag]}]}
        return [{"kind": "ApplicationProfile", "metadata": {"name": "p"}, "spec": spec}]

    queued = make(script="#SBATCH -p gpu\ntrue", objects=requiring("Slurm", "one", "localqueue"))
    assert queued[0]["metadata"]["labels"][labels.QUEUE_LABEL] == "gpu"
    assert "time" in refusal("missing_required_flag", make, script="true", objects=requiring("Slurm", "one", "time"))
    assert "request" in refusal(
        "invalid_required_flag", make, mode="RayJob", objects=requiring("RayJob", "rj", "request")
    )
