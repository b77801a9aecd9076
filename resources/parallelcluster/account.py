"""Finds the AWS account of a ParallelCluster API. It acts in its own account whoever calls it, and never names it."""

import contextlib

from resources.clients import Clients
from resources.clients.pcluster import Pcluster
from resources.common.aws.base import account_of
from tfplugin import ApiError


class ManagedStacks(set[str]):
    """The stack ARNs of the clusters that this configuration manages, as far as this process has seen them."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()

    def has_name(self, cluster: str) -> bool:
        return any(f":stack/{cluster}/" in each for each in list(self))


class UnreadableConfigurations(dict[str, str | None]):
    """Why this process's refresh could not read each cluster's configuration, by the ARN of its stack."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()


def find_current_account(
    api: Pcluster, stored_account: str | None, endpoint: str | None, stack: str | None = None
) -> str | None:
    """Return the account that a NotFound came from. The arguments are the object's stored account, API and stack."""
    if api.endpoint is None:
        return api.aws("sts").account()
    for cluster in api.call("list-clusters").get("clusters") or []:
        if account := account_of(cluster.get("cloudformationStackArn")):
            return account
    if api.endpoint == endpoint:
        return stored_account
    deleted = _is_deleted(api, stack) if stack else None
    if deleted is None and endpoint is None:
        return api.aws("sts").account()
    return stored_account if deleted else f"the API at {api.endpoint}, which may be in another account"


def _is_deleted(api: Pcluster, stack: str) -> bool | None:
    """Return whether the stack is deleted, or None if it cannot be read. The API's callers need not be allowed to."""
    with contextlib.suppress(ApiError):
        found = api.aws("cloudformation").once("describe_stacks", StackName=stack)["Stacks"][0]
        return bool(found["StackStatus"] == "DELETE_COMPLETE")
    return None
