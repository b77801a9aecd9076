"""Lists clusters, fleets and images for `terraform query`. A tag filter costs one more call for each object."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from resources.clients.pcluster import Json, Pcluster, RefusedError
from resources.common.filters import NameFilter, TagFilter
from resources.parallelcluster.arguments import RegionalModel
from resources.parallelcluster.compute_fleet import REQUESTS, ComputeFleet
from tfplugin import IdentitySchema, ListResult, NotFoundError, arg

BY_CLUSTER_NAME = IdentitySchema("cluster_name", optional=("region",))
_IMAGE_STATUSES = ("AVAILABLE", "PENDING", "FAILED")


class ClusterFilter(RegionalModel, TagFilter):
    """Lists clusters, except those that are being deleted."""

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


class FleetFilter(RegionalModel, NameFilter):
    """One result for each cluster.

    A fleet that is `PROTECTED` is left out, with a warning, unless `status` selects it.
    """

    status: Literal["RUNNING", "STOPPED", "PROTECTED", "ENABLED", "DISABLED"] | None = arg(
        "Only this status.", default=None
    )


class ImageFilter(RegionalModel, TagFilter):
    """Lists custom images, except those that are being deleted."""

    status: Literal["AVAILABLE", "PENDING", "FAILED"] | None = arg("Only this status.", default=None)


def clusters(api: Pcluster, where: ClusterFilter) -> Iterator[ListResult]:
    for each in _clusters(api, where, where.status):
        with _left_out_if_refused(api, each["clusterName"]):
            if _has_tags(api, where, "describe-cluster", clusterName=each["clusterName"]):
                yield _cluster(each)


def fleets(api: Pcluster, where: FleetFilter) -> Iterator[ListResult]:
    for each in _clusters(api, where, None):
        with _left_out_if_refused(api, each["clusterName"]):
            status = ComputeFleet(api, each["clusterName"]).describe()["status"]
            if where.status == status or (not where.status and REQUESTS.get(status, status) in REQUESTS.values()):
                yield _cluster(each)
            elif not where.status:
                api.ctx.warn(
                    f"The compute fleet of {each['clusterName']} is left out of the list: it is {status}.",
                    "No status_request corresponds to that status.",
                    code="left_out_of_list",
                )


def images(api: Pcluster, where: ImageFilter) -> Iterator[ListResult]:
    for status in [where.status] if where.status else _IMAGE_STATUSES:
        for each in api.pages("list-images", "images", imageStatus=status):
            name, is_deleting = each["imageId"], each["imageBuildStatus"] == "DELETE_IN_PROGRESS"
            with _left_out_if_refused(api, name):
                if (
                    where.matches_name(name)
                    and not is_deleting
                    and _has_tags(api, where, "describe-image", imageId=name)
                ):
                    yield ListResult({"image_id": name, "region": each["region"]}, name)


@contextlib.contextmanager
def _left_out_if_refused(api: Pcluster, name: str) -> Iterator[None]:
    """Skip an object that cannot be described. The API lists those of a newer version, but refuses to describe them."""
    try:
        yield
    except NotFoundError:
        pass
    except RefusedError as refusal:
        api.ctx.warn(f"{name} is left out of the list: {refusal.summary}", code="left_out_of_list")


def _clusters(api: Pcluster, where: NameFilter, status: str | None) -> Iterator[Json]:
    for each in api.pages("list-clusters", "clusters", clusterStatus=[status] if status else None):
        if where.matches_name(each["clusterName"]) and each["clusterStatus"] != "DELETE_IN_PROGRESS":
            yield each


def _cluster(summary: Json) -> ListResult:
    return ListResult({"cluster_name": summary["clusterName"], "region": summary["region"]}, summary["clusterName"])


def _has_tags(api: Pcluster, where: TagFilter, operation: str, **named: str) -> bool:
    found = api.call(operation, **named) if where.tags else {}
    tags = found.get("tags") or (found.get("ec2AmiInfo") or {}).get("tags") or found.get("cloudformationStackTags")
    return where.matches_tags({each["key"]: each.get("value", "") for each in tags or ()})
