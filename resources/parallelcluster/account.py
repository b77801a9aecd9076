"""Which AWS account a ParallelCluster API acts in. That is its own, whoever calls it, and no operation names it."""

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


class Unreadable(dict[str, str | None]):
    """By stack ARN: why this process's refresh could not read a cluster's configuration."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()


def account_here(api: Pcluster, home: str | None, endpoint: str | None, stack: str | None = None) -> str | None:
    """After a NotFound. The state gives the object's account, the API that last showed it, and its stack's ARN."""
    if api.endpoint is None:
        return api.aws("sts").account()
    for cluster in api.call("list-clusters").get("clusters") or []:
        if account := account_of(cluster.get("cloudformationStackArn")):
            return account
    if api.endpoint == endpoint:
        return home
    deleted = _is_deleted(api, stack) if stack else None
    if deleted is None and endpoint is None:
        return api.aws("sts").account()
    return home if deleted else f"the API at {api.endpoint}, which may serve another"


def _is_deleted(api: Pcluster, stack: str) -> bool | None:
    """None if CloudFormation does not tell: the API's callers need no permission for that."""
    with contextlib.suppress(ApiError):
        found = api.aws("cloudformation").once("describe_stacks", StackName=stack)["Stacks"][0]
        return bool(found["StackStatus"] == "DELETE_COMPLETE")
    return None
