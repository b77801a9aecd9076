"""Finds the clusters whose configuration uses an AMI. ParallelCluster protects an AMI only while instances run it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from resources.clients.pcluster import Json, Pcluster
from resources.common.documents import load_mapping
from tfplugin import NotFoundError, ProviderError, RetryableError

FORCE_DELETE_HINT = "To delete the image anyway, apply force_delete = true first."
_CHANGING = ("UPDATE_IN_PROGRESS", "DELETE_IN_PROGRESS")


class ClusterAccessDeniedError(ProviderError):
    """The caller may not list or read the clusters."""

    code = "image_check_denied"


@dataclass
class AmiUsers:
    """The clusters of a region that block the deletion of an AMI."""

    naming: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """The clusters whose configuration cannot be read, each with the reason."""
    changing: list[str] = field(default_factory=list)
    """The clusters that must be waited for: an update may roll back to the AMI, and a delete may fail."""


def find_users(api: Pcluster, ami: str, image: str) -> AmiUsers:
    users = AmiUsers()
    try:
        for cluster in api.pages("list-clusters", "clusters"):
            if cluster.get("cloudformationStackStatus") != "ROLLBACK_COMPLETE":  # a failed create that left nothing
                _classify(api, cluster, ami, users)
    except ProviderError as error:
        if not _is_denial(error):
            raise
        raise ClusterAccessDeniedError(
            f"Cannot check whether a cluster uses the image {image}: permission denied.",
            f"{error.summary} {error.detail}\n\nAllow ParallelCluster's ListClusters and DescribeCluster. Through its "
            f"API, that is execute-api:Invoke on GET /v3/clusters and GET /v3/clusters/*. {FORCE_DELETE_HINT}",
        ) from error
    return users


def _classify(api: Pcluster, cluster: Json, ami: str, users: AmiUsers) -> None:
    name, status = cluster["clusterName"], cluster.get("clusterStatus")
    try:
        text = api.download_configuration(api.call("describe-cluster", clusterName=name).get("clusterConfiguration"))
    except NotFoundError:
        return
    except ProviderError as error:  # as for a cluster of a newer version than the API
        if isinstance(error, RetryableError) or _is_denial(error):
            raise
        if status in _CHANGING:
            users.changing.append(name)
        elif status != "DELETE_FAILED":  # its delete has removed the configuration, so it starts no more nodes
            users.unreadable.append(f"{name}: {error.summary}")
        return
    if _uses_ami(text, ami):
        (users.changing if status in _CHANGING else users.naming).append(name)
    elif status == "UPDATE_IN_PROGRESS":
        users.changing.append(name)


def _is_denial(error: ProviderError) -> bool:
    return any(words in error.summary for words in ("denied access", "not authorized", "AccessDenied"))


def _uses_ami(text: str, ami: str) -> bool:
    try:
        return ami in _custom_amis(load_mapping(text))
    except ProviderError:  # ParallelCluster accepts some YAML that muster does not, such as a repeated key
        return ami in text


def _custom_amis(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if "CustomAmi" in value:
            yield str(value["CustomAmi"]).strip()
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _custom_amis(each)
