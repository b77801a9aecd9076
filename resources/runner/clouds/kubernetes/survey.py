"""Telling the Jobs of muster and of the Go provider from all others in a namespace."""

import collections
import functools
from collections.abc import Iterable, Iterator

from resources.clients.kube import JOB, POD, Kube, Object
from resources.runner.clouds import Sighting, sightings
from resources.runner.clouds.kubernetes import status


def survey(kube: Kube, region: str, account: str, only: str) -> Iterator[Sighting]:
    namespace = kube.namespace

    @functools.cache
    def by_owner() -> dict[str, list[Object]]:
        pods = collections.defaultdict(list)
        for pod in kube.each(POD, namespace):
            for owner in pod["metadata"].get("ownerReferences", ()):
                pods[owner["uid"]].append(pod)
        return pods

    jobs: Iterable[Object] = filter(None, [kube.find(JOB, namespace, only)]) if only else kube.each(JOB, namespace)
    for job in jobs:
        metadata, marks = job["metadata"], status.marks_of(job)
        name, annotations = metadata["name"], metadata.get("annotations", {})
        container = job["spec"]["template"]["spec"]["containers"][0]
        named = container["name"] == name and not metadata.get("ownerReferences")  # as by a CronJob
        by_go = named and _has_go_shape(job["spec"], container)
        if not sightings.may_be_id(name) or not (marks.record or by_go) or "deletionTimestamp" in metadata:
            continue
        selector = job["spec"]["selector"].get("matchLabels")
        pods = kube.list(POD, namespace, selector) if only and selector else by_owner().get(marks.instance, [])
        phase, _ = status.phase_of(job, status.newest_last(pods))
        yield sightings.of(
            name,
            region,
            "stopped" if phase in ("ended", "remains") else phase,
            marks,
            account=account,
            instance_type=_size(container.get("resources", {}).get("limits", {})),
            launch_time=marks.created,
            tags={key: value for key, value in annotations.items() if "kubernetes.io/" not in key},
            genuine=named and sightings.is_unbroken(f"{namespace}/{name}", marks.record, annotations),
            go_role=sightings.role_by_script("".join(container.get("command", ()))),
        )


def _has_go_shape(spec: Object, container: Object) -> bool:
    """The Go provider labels nothing."""
    limits = (spec.get("backoffLimit"), spec.get("ttlSecondsAfterFinished"))
    return limits == (1, 0) and container.get("command", [])[:2] == ["bash", "-c"]


def _size(limits: Object) -> str:
    """Such as `8-64Gi+gpu*1`."""
    gpus = limits.get("nvidia.com/gpu")
    return "-".join(filter(None, (limits.get("cpu"), limits.get("memory")))) + (f"+gpu*{gpus}" if gpus else "")
