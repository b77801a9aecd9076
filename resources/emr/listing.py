"""Identities and queries of EMR on EKS."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

from resources.clients import Clients
from resources.clients.aws import Service
from resources.common.aws.base import Region, RegionFilter, T, account_of, region_of
from resources.common.aws.mapping import Json
from resources.emr.service import CLUSTER, GOING, RUN, Kind, absence, check_id, describe
from tfplugin import IdentitySchema, ListResult, NotFoundError, Operation, Resource, ScopeMismatchError, arg

BY_ID = IdentitySchema("id", optional=("account_id", "region"))
"""As hashicorp/aws names whatever an id in a region tells."""
BY_CLUSTER_AND_ID = IdentitySchema("virtual_cluster_id", "id", optional=("account_id", "region"))


class TemplateFilter(RegionFilter):
    """Lists every job template of the region."""


class ClusterFilter(RegionFilter):
    """The results leave out what has been deleted."""

    status: Literal["SUBMITTED", "BOOTSTRAPPING", "RUNNING", "ARRESTED", "TERMINATED_WITH_ERRORS"] | None = arg(
        "Only those with this `state`.", default=None
    )
    eks_cluster: str | None = arg("Only those on the EKS cluster of this name.", default=None)


class InsideFilter(RegionFilter):
    virtual_cluster_id: str | None = arg(
        "Only those in this virtual cluster. Default: in each that has not been deleted.",
        default=None,
        validator=check_id,
    )


class EndpointFilter(InsideFilter):
    """The results leave out what has been deleted and, unless `status` asks for it, what has failed."""

    status: Literal["CREATING", "ACTIVE", "TERMINATED_WITH_ERRORS"] | None = arg(
        "Only those with this `state`.", default=None
    )


class RunFilter(InsideFilter):
    """Lists the job runs that EMR still remembers."""

    status: Literal["PENDING", "SUBMITTED", "RUNNING", "COMPLETED", "FAILED", "CANCEL_PENDING", "CANCELLED"] | None = (
        arg("Only those with this `state`.", default=None)
    )


class Findable(Resource[T, Clients]):
    """The part of a handler that tells its objects' identities, and lists them."""

    kind: ClassVar[Kind]
    region: Region

    @classmethod
    def get_identity(cls, state: T) -> Mapping[str, str | None]:
        region = state.region and state.region.lower()
        return {**super().get_identity(state), "account_id": account_of(state.arn), "region": region}

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str | None:
        import_id = str(super().import_id_from_identity(ctx, identity))
        if account := identity.get("account_id"):
            here = self.region.service(ctx, RegionFilter(region=identity.get("region"))).account()
            if here != account:
                raise ScopeMismatchError(import_id, "AWS account", account, here)
        return import_id

    def list_resources(self, ctx: Operation, where: Any) -> Iterator[ListResult]:
        service = self.region.service(ctx, where)
        for within, each in _everything(service, self.kind, where):
            if where.matches_name(each.get("name")) and _has_tags(
                service, self.kind, where, within | {"id": each["id"]}
            ):
                identity = {"id": each["id"], "account_id": account_of(each["arn"]), "region": region_of(each["arn"])}
                identity |= {"virtual_cluster_id": within["virtualClusterId"]} if within else {}
                state = f" ({each['state']})" if self.kind is RUN else ""
                yield ListResult(identity, (each.get("name") or each["id"]) + state)


def _everything(service: Service, kind: Kind, where: Any) -> Iterator[tuple[dict[str, str], Json]]:
    """Each object, after the parameter that names its virtual cluster."""
    status = getattr(where, "status", None)
    query: Json = {"states": [status]} if status else {}
    if isinstance(where, EndpointFilter) and not status:
        query["states"] = ["CREATING", "ACTIVE"]
    if isinstance(where, ClusterFilter) and (eks := (where.eks_cluster or "").strip()):
        query["containerProviderId"] = eks
    if not isinstance(where, InsideFilter):
        yield from (({}, each) for each in _live(service, kind, query))
        return
    named = where.virtual_cluster_id
    for cluster in [named] if named else (each["id"] for each in _live(service, CLUSTER, {})):
        with contextlib.suppress(*[] if named else [NotFoundError]), absence():
            within = {"virtualClusterId": cluster}
            yield from ((within, each) for each in _live(service, kind, within | query))


def _live(service: Service, kind: Kind, query: Json) -> Iterator[Json]:
    listed = service.each(f"list_{kind.noun}s", kind.listed, **query)
    return (each for each in listed if each.get("state") not in GOING)


def _has_tags(service: Service, kind: Kind, where: RegionFilter, ids: dict[str, str]) -> bool:
    """EMR does not promise that a listing has them."""
    try:
        return not where.tags or where.matches_tags(describe(service, kind, **ids).get("tags"))
    except NotFoundError:
        return False
