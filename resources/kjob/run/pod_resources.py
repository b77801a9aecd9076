"""Adds up the CPUs, memory and GPUs that each Pod of a run requests, as the scheduler does. It makes no requests."""

import json
import re
from collections.abc import Iterable
from typing import TypedDict

from resources.clients.kube import Object
from resources.kjob.run import container_resources, ray
from resources.kjob.run.values import Quantity

Sizes = dict[str, Quantity]

_GPU = r"/gpu(\.shared)?$|^nvidia\.com/mig-|^gpu\.intel\.com/(i915|xe)$"
_SUBMITTER = {"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}
_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}
"""The Ray operator's defaults for the containers that it adds."""


class PodResources(TypedDict):
    cpu: str | None
    memory: str | None
    gpus: int


def by_role(root: Object) -> dict[str, PodResources]:
    return {role: _summarize(_requests(pod)) for role, pod in _pods(root).items()}


def parse(text: str) -> dict[str, PodResources] | None:
    """Return what `by_role` gave, from its JSON. None if the text is anything else."""
    try:
        return {
            role: {
                "cpu": it["cpu"] and str(it["cpu"]),
                "memory": it["memory"] and str(it["memory"]),
                "gpus": int(it["gpus"]),
            }
            for role, it in json.loads(text).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def describe(roles: dict[str, PodResources]) -> str:
    return "; ".join(
        f"{role}: cpu = {it['cpu'] or 'none'}, memory = {it['memory'] or 'none'}, gpus = {it['gpus']}"
        for role, it in sorted(roles.items())
    )


def _pods(root: Object) -> dict[str, Object]:
    spec = root["spec"]
    if root["kind"] in ("Pod", "Job"):
        return {"main": spec if root["kind"] == "Pod" else spec["template"]["spec"]}
    pods: dict[str, Object] = {}
    submission = root["kind"] == "RayJob" and spec.get("submissionMode", "K8sJobMode")
    if cluster := ray.cluster_spec(root):
        head = cluster["headGroupSpec"]["template"]["spec"]
        added = [_SUBMITTER] if submission == "SidecarMode" else []
        if cluster.get("enableInTreeAutoscaling"):
            added.append({"resources": cluster.get("autoscalerOptions", {}).get("resources", _AUTOSCALER)})
        pods["head"] = head | {"containers": [*head["containers"], *added]}
        pods |= {f"worker-{it['groupName']}": it["template"]["spec"] for it in cluster.get("workerGroupSpecs", ())}
    if submission == "K8sJobMode":
        pods["submitter"] = spec.get("submitterPodTemplate", {}).get("spec") or {"containers": [_SUBMITTER]}
    return pods


def _requests(pod: Object) -> Sizes:
    """Init containers run one at a time, each beside the sidecars that precede it. The Pod's own requests prevail."""
    sidecars: Sizes = {}
    stages = []
    for container in pod.get("initContainers", ()):
        stages.append(_total([sidecars, _reserved(container)]))
        sidecars = stages[-1] if container.get("restartPolicy") == "Always" else sidecars
    peak = _total([sidecars, *map(_reserved, pod["containers"])])
    for stage in stages:
        peak |= {name: size for name, size in stage.items() if name not in peak or size.value > peak[name].value}
    own = _reserved(pod)
    return own | peak | {name: own[name] for name in pod.get("resources", {}).get("requests", ())}


def _reserved(owner: Object) -> Sizes:
    return container_resources.reserved(owner.get("resources", {}))


def _total(parts: Iterable[Sizes]) -> Sizes:
    total: Sizes = {}
    for part in parts:
        for name, size in part.items():
            before = total.get(name)
            total[name] = Quantity(before.value + size.value, before.binary or size.binary) if before else size
    return total


def _summarize(sizes: Sizes) -> PodResources:
    cpu, memory = (str(sizes[name]) if name in sizes else None for name in ("cpu", "memory"))
    return {
        "cpu": cpu,
        "memory": memory,
        "gpus": sum(int(it.value) for name, it in sizes.items() if re.search(_GPU, name)),
    }
