"""Queries of ParallelCluster. Its lists have no tags, so a filter by tags costs a call for each object."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from resources.clients.pcluster import Json, Pcluster, Refused
from resources.common.filters import ByName, ByTags
from resources.parallelcluster.arguments import Regional
from resources.parallelcluster.fleet import REQUESTS, Fleet
from tfplugin import Identity, Listed, NotFound, arg

BY_CLUSTER_NAME = Identity("cluster_name", optional=("region",))
_IMAGE_STATUSES = ("AVAILABLE", "PENDING", "FAILED")


class ClusterFilter(Regional, ByTags):
    """The results leave out what is being deleted."""

    status: (
        Literal[
            "CREATE_IN_PROGRESS",
            "CREATE_FAILED",
            "CREATE_COMPLETE",
            "DELETE_FAILED",
            "UPDATE_IN_PROGRESS",
            "UPDATE_COMPLETE",
            "UPDATE_FAILED",
        ]
        | None
    ) = arg("Only those with this `cluster_status`.", default=None)


class FleetFilter(Regional, ByName):
    """One result for each cluster. A fleet that is `PROTECTED` is left out, with a warning, unless `status` says so."""

    status: Literal["RUNNING", "STOPPED", "PROTECTED", "ENABLED", "DISABLED"] | None = arg(
        "Only this status.", default=None
    )


class ImageFilter(Regional, ByTags):
    """Lists custom images, except those that are being deleted."""

    status: Literal["AVAILABLE", "PENDING", "FAILED"] | None = arg("Only this status.", default=None)


def clusters(api: Pcluster, where: ClusterFilter) -> Iterator[Listed]:
    for each in _clusters(api, where, where.status):
        with _left_out_if_refused(api, each["clusterName"]):
            if _has_tags(api, where, "describe-cluster", clusterName=each["clusterName"]):
                yield _cluster(each)


def fleets(api: Pcluster, where: FleetFilter) -> Iterator[Listed]:
    for each in _clusters(api, where, None):
        with _left_out_if_refused(api, each["clusterName"]):
            status = Fleet(api, each["clusterName"]).describe()["status"]
            if where.status == status or (not where.status and REQUESTS.get(status, status) in REQUESTS.values()):
                yield _cluster(each)
            elif not where.status:
                api.ctx.warn(
                    f"The compute fleet of {each['clusterName']} is left out of the list: it is {status}.",
                    "No status_request stands for that.",
                )


def images(api: Pcluster, where: ImageFilter) -> Iterator[Listed]:
    for status in [where.status] if where.status else _IMAGE_STATUSES:
        for each in api.pages("list-images", "images", imageStatus=status):
            name, going = each["imageId"], each["imageBuildStatus"] == "DELETE_IN_PROGRESS"
            with _left_out_if_refused(api, name):
                if where.admits(name) and not going and _has_tags(api, where, "describe-image", imageId=name):
                    yield Listed({"image_id": name, "region": each["region"]}, name)


@contextlib.contextmanager
def _left_out_if_refused(api: Pcluster, name: str) -> Iterator[None]:
    """The API lists what a newer version has made, and refuses to describe it."""
    try:
        yield
    except NotFound:
        pass
    except Refused as refusal:
        api.ctx.warn(f"{name} is left out of the list: {refusal.summary}")


def _clusters(api: Pcluster, where: ByName, status: str | None) -> Iterator[Json]:
    for each in api.pages("list-clusters", "clusters", clusterStatus=[status] if status else None):
        if where.admits(each["clusterName"]) and each["clusterStatus"] != "DELETE_IN_PROGRESS":
            yield each


def _cluster(summary: Json) -> Listed:
    return Listed({"cluster_name": summary["clusterName"], "region": summary["region"]}, summary["clusterName"])


def _has_tags(api: Pcluster, where: ByTags, operation: str, **named: str) -> bool:
    found = api.call(operation, **named) if where.tags else {}
    tags = found.get("tags") or (found.get("ec2AmiInfo") or {}).get("tags") or found.get("cloudformationStackTags")
    return where.admits_tags({each["key"]: each.get("value", "") for each in tags or ()})
