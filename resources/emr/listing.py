"""Implements resource identity and `terraform query` for EMR on EKS."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

from resources.clients import Clients
from resources.clients.aws import Service
from resources.common.aws.base import Region, RegionFilter, T, account_of, region_of
from resources.common.aws.mapping import Json
from resources.emr.base import CLUSTER, DELETED_STATES, RUN, ObjectType, check_id, describe, translate_not_found
from tfplugin import IdentitySchema, ListResult, NotFoundError, Operation, Resource, ScopeMismatchError, arg

BY_ID = IdentitySchema("id", optional=("account_id", "region"))
"""The identity that hashicorp/aws gives a type which is found by its id in a region."""
BY_CLUSTER_AND_ID = IdentitySchema("virtual_cluster_id", "id", optional=("account_id", "region"))


class TemplateFilter(RegionFilter):
    """Lists every job template of the region."""


class ParentClusterFilter(RegionFilter):
    """The results leave out deleted virtual clusters."""

    status: Literal["SUBMITTED", "BOOTSTRAPPING", "RUNNING", "ARRESTED", "TERMINATED_WITH_ERRORS"] | None = arg(
        "List only objects with this `state`.", default=None
    )
    eks_cluster: str | None = arg("List only those on the EKS cluster of this name.", default=None)


class VirtualClusterFilter(RegionFilter):
    virtual_cluster_id: str | None = arg(
        "List only this virtual cluster. Default: all that have not been deleted.",
        default=None,
        validator=check_id,
    )


class EndpointFilter(VirtualClusterFilter):
    """The results leave out deleted endpoints and, unless `status` asks for them, failed ones."""

    status: Literal["CREATING", "ACTIVE", "TERMINATED_WITH_ERRORS"] | None = arg(
        "List only objects with this `state`.", default=None
    )


class RunFilter(VirtualClusterFilter):
    """Lists the job runs that EMR still has a record of."""

    status: Literal["PENDING", "SUBMITTED", "RUNNING", "COMPLETED", "FAILED", "CANCEL_PENDING", "CANCELLED"] | None = (
        arg("List only objects with this `state`.", default=None)
    )


class ListResource(Resource[T, Clients]):
    """A base class that gives an EMR resource its identity and its `list_resources`."""

    kind: ClassVar[ObjectType]
    region: Region

    @classmethod
    def get_identity(cls, state: T) -> Mapping[str, str | None]:
        region = state.region and state.region.lower()
        return {**super().get_identity(state), "account_id": account_of(state.arn), "region": region}

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str | None:
        import_id = str(super().import_id_from_identity(ctx, identity))
        if account := identity.get("account_id"):
            current = self.region.service(ctx, RegionFilter(region=identity.get("region"))).account()
            if current != account:
                raise ScopeMismatchError(import_id, "AWS account", account, current)
        return import_id

    def list_resources(self, ctx: Operation, where: Any) -> Iterator[ListResult]:
        service = self.region.service(ctx, where)
        for within, each in _list_objects(service, self.kind, where):
            ids = within | {"id": each["id"]}
            if where.matches_name(each.get("name")) and _has_tags(service, self.kind, where, ids):
                identity = {"id": each["id"], "account_id": account_of(each["arn"]), "region": region_of(each["arn"])}
                identity |= {"virtual_cluster_id": within["virtualClusterId"]} if within else {}
                state = f" ({each['state']})" if self.kind is RUN else ""
                yield ListResult(identity, (each.get("name") or each["id"]) + state)


def _list_objects(service: Service, kind: ObjectType, where: Any) -> Iterator[tuple[dict[str, str], Json]]:
    """Yield each object, together with the request parameter that names its virtual cluster, if it is in one."""
    status = getattr(where, "status", None)
    query: Json = {"states": [status]} if status else {}
    if isinstance(where, EndpointFilter) and not status:
        query["states"] = ["CREATING", "ACTIVE"]
    if isinstance(where, ParentClusterFilter) and (eks := (where.eks_cluster or "").strip()):
        query["containerProviderId"] = eks
    if not isinstance(where, VirtualClusterFilter):
        yield from (({}, each) for each in _live(service, kind, query))
        return
    named = where.virtual_cluster_id
    for cluster in [named] if named else (each["id"] for each in _live(service, CLUSTER, {})):
        with contextlib.suppress(*[] if named else [NotFoundError]), translate_not_found():
            within = {"virtualClusterId": cluster}
            yield from ((within, each) for each in _live(service, kind, within | query))


def _live(service: Service, kind: ObjectType, query: Json) -> Iterator[Json]:
    listed = service.each(f"list_{kind.noun}s", kind.list_key, **query)
    return (each for each in listed if each.get("state") not in DELETED_STATES)


def _has_tags(service: Service, kind: ObjectType, where: RegionFilter, ids: dict[str, str]) -> bool:
    """Return whether an object has the wanted tags. This describes it, since EMR's listings may leave tags out."""
    try:
        return not where.tags or where.matches_tags(describe(service, kind, **ids).get("tags"))
    except NotFoundError:
        return False
