"""muster_emrcontainers_virtual_cluster."""

import contextlib
from typing import Literal

from resources.common.aws.base import AwsModel, CheckDeniedError, best_effort, is_denied, safety_check
from resources.common.aws.consistency import wait_for_write
from resources.common.aws.mapping import Json, from_api, to_api
from resources.common.dropped_settings import warn_of_dropped
from resources.emr.listing import BY_ID, ClusterFilter, Findable
from resources.emr.service import (
    ARRESTED,
    BROKEN,
    CLUSTER,
    ENDPOINT,
    GOING,
    LIVE_RUN,
    SERVICE,
    STALE_SECONDS,
    EmrResource,
    cancel_run,
    check_id,
    check_name,
    existing,
    once_reachable,
    reason,
    terminate,
)
from tfplugin import (
    ApiError,
    Context,
    Model,
    NotFoundError,
    Plan,
    ProviderError,
    Timeouts,
    arg,
    between,
    block,
    clone,
    differs,
    known,
    matches,
    omitted_blocks,
    output,
)

GRANT_SECONDS = 120
"""For how long EMR may be refused an access to the namespace that has just been granted."""

_STARTING = ["SUBMITTED", "BOOTSTRAPPING"]
_LISTING = f"{SERVICE}:ListJobRuns and {SERVICE}:ListManagedEndpoints"
_CURE = "Let them finish or end them, or apply force_destroy = true first."


class EksInfo(Model):
    namespace: str = arg(
        "The Kubernetes namespace. It can hold one virtual cluster.",
        default="default",
        validator=matches(
            r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "up to 63 lower-case letters, digits and inner hyphens"
        ),
    )
    node_label: str = arg(
        "Runs jobs only on the nodes that have this label.",
        computed=True,
        validator=matches(
            r"[a-z0-9]([-a-z0-9]{0,62}[a-z0-9])?", "up to 64 lower-case letters, digits and inner hyphens"
        ),
    )


class Info(Model):
    eks_info: EksInfo = block("The place in the EKS cluster.", as_list=True)


class ContainerProvider(Model):
    id: str = arg(
        "The EKS cluster's name.", validator=matches(r"[0-9A-Za-z][\w-]{0,99}", "a cluster's name, not its ARN")
    )
    type: Literal["EKS"] = arg("The kind of cluster.")
    info: Info = block("The place in the cluster.", as_list=True)


class Scheduler(Model):
    max_concurrent_job_runs: int | None = arg(
        "How many runs go at once. Default: 1000.", default=None, null_means=1000, validator=between(1, 1000)
    )
    max_in_queue_job_runs: int | None = arg("How many runs may wait.", default=None, validator=between(1, 1000))


class Cluster(AwsModel):
    """Registers a namespace of an EKS cluster with EMR, so that jobs can run in it."""

    name: str = arg(
        "The virtual cluster's name, which need not be unique.", requires_replace=True, validator=check_name
    )
    container_provider: ContainerProvider = block("Where jobs run.", as_list=True, requires_replace=True)
    security_configuration_id: str | None = arg(
        "The id of an EMR security configuration.", computed=True, requires_replace=True, validator=check_id
    )
    session_enabled: bool = arg("Allow interactive sessions.", computed=True, requires_replace=True, null_means=False)
    scheduler_configuration: Scheduler | None = block(
        "Limits on job runs. Without this block, limits set elsewhere are left alone.", computed=True, as_list=True
    )
    force_destroy: bool = arg(
        "On destroy, cancel the live job runs and delete the endpoints that are still in the virtual cluster, "
        "whoever made them. Otherwise they make the destroy fail, as does a missing permission to list them. Set it "
        "in an earlier apply.",
        default=False,
        local=True,
    )
    state: str = output("Its state: `RUNNING`, or `ARRESTED` if EMR has lost its access to the namespace.")


class ClusterResource(Findable[Cluster], EmrResource[Cluster]):
    kind = CLUSTER
    moves_from = ("aws_emrcontainers_virtual_cluster",)
    import_id_format = "VIRTUAL_CLUSTER_ID"
    identity, list_config = BY_ID, ClusterFilter
    timeouts = Timeouts(create="20m", delete="90m")

    def validate_plan(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        if not (old := plan.replaced):
            return
        wanted, other = clone(plan.config), None
        with best_effort("read the virtual cluster"):
            from_api(live := clone(old), self.describe(ctx, old))
            warn_of_dropped(ctx, f"The virtual cluster that replaces {old.id}", _dropped(live, wanted))
        with best_effort("look at the new namespace"):
            self.service(ctx, wanted)
            other = self._holder(ctx, wanted) if _place(wanted) != _place(old) else None
        if other and other["state"] not in GOING:
            raise _taken(wanted, other)

    def create(self, ctx: Context[Cluster], new: Cluster) -> None:
        place = new.container_provider.info.eks_info
        for model, name in ((new, "security_configuration_id"), (new, "session_enabled"), (place, "node_label")):
            setattr(model, name, getattr(model, name))  # left unknown, they would cost a read
        try:
            self._make_once_granted(ctx, new)
        except ApiError as error:
            if "already exists" not in error.api_message:
                raise
            self._await_namespace(ctx, new, error)
            self._make_once_granted(ctx, new)

        def status() -> tuple[str, str]:
            found = ctx.retry_not_found(lambda: self.describe(ctx, new))
            new.arn, new.state = found["arn"], found["state"]
            return new.state, reason(found)

        ctx.wait_for_status(f"the virtual cluster {new.id}", status, {"RUNNING"}, _STARTING)

    def read(self, ctx: Context[Cluster], state: Cluster) -> None:
        found = existing(self.describe(ctx, state))
        from_api(state, found)
        self.tags.read(state, found.get("tags"))
        if state.state in (ARRESTED, BROKEN):
            ctx.warn(
                f"The virtual cluster {state.id} is {state.state}, and runs no jobs.",
                f"{reason(found)} Restore EMR's access to the namespace, or replace the virtual cluster.".strip(),
            )

    def update(self, ctx: Context[Cluster], old: Cluster, new: Cluster) -> None:
        super().update(ctx, old, new)
        if differs(old, new, "scheduler_configuration"):
            limits = to_api(new.scheduler_configuration) if new.scheduler_configuration else {}
            service, request = self.service(ctx, old), {"id": old.id, "schedulerConfiguration": limits}
            ctx.retry(lambda: once_reachable(service, "update_virtual_cluster", **request))
            wait_for_write(ctx, lambda: self.describe(ctx, old), lambda found: not found or _has_limits(found, new))

    def rollback(self, ctx: Context[Cluster], made: Cluster, old: Cluster | None) -> bool:
        """It stays: a namespace holds only one, so the next apply gives its import id."""
        return False

    def is_replacement_for(self, stored: Cluster, new: Cluster) -> bool:
        return _place(stored) == _place(new)

    def validate_destroy(self, ctx: Context[Cluster], old: Cluster) -> None:
        if old.force_destroy:
            ctx.warn(f"The live job runs and the endpoints of the virtual cluster {old.id} will be ended.")
            return
        with best_effort("list the runs and endpoints"):
            if names := _names(*self._occupants(ctx, old)):
                detail = f"The apply fails, and leaves it, unless this plan ends them too. {_CURE}"
                ctx.warn(f"The virtual cluster {old.id} is in use: {names}.", detail)

    def delete(self, ctx: Context[Cluster], old: Cluster) -> None:
        if self.describe(ctx, old)["state"] not in GOING:
            self._empty(ctx, old)
        terminate(ctx, self.service(ctx, old), CLUSTER, id=old.id)

    def _make_once_granted(self, ctx: Context[Cluster], new: Cluster) -> None:
        def unauthorized(error: ApiError) -> bool:
            return "Unauthorized to perform" in error.api_message

        try:
            ctx.retry(lambda: self.make(ctx, new, to_api(new)), on=ApiError, when=unauthorized, seconds=GRANT_SECONDS)
        except ApiError as error:
            if unauthorized(error):
                error.detail = "Give EMR access to the namespace: `eksctl create iamidentitymapping --service-name "
                error.detail += f"{SERVICE}`, or an EKS access entry."
            raise

    def _occupants(self, ctx: Context[Cluster], old: Cluster) -> tuple[list[Json], list[Json]]:
        """The runs and the endpoints that have not ended."""

        def listed(operation: str, key: str, *states: str) -> list[Json]:
            try:
                with safety_check(f"whether the virtual cluster {old.name} ({old.id}) is in use", _LISTING):
                    return self.service(ctx, old).pages(operation, key, states=states, virtualClusterId=old.id)
            except CheckDeniedError:
                if not old.force_destroy:
                    raise
            except ApiError as error:
                if error.status != 404 and error.api_code != "ResourceNotFoundException":
                    raise
            return []

        return (
            listed("list_job_runs", "jobRuns", *LIVE_RUN, "CANCEL_PENDING"),
            listed("list_managed_endpoints", "endpoints", "CREATING", "ACTIVE", "TERMINATING"),
        )

    def _empty(self, ctx: Context[Cluster], old: Cluster) -> None:
        service, within = self.service(ctx, old), {"virtualClusterId": old.id}
        caught_up = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def removable() -> tuple[list[Json], list[Json]] | None:
            """A listing may still show what this apply has just cancelled or deleted."""
            found = self._occupants(ctx, old)
            if old.force_destroy or not (names := _names(*found)):
                return found
            if caught_up():
                raise ProviderError(f"The virtual cluster {old.name} ({old.id}) is in use: {names}.", _CURE)
            return None

        runs, endpoints = ctx.wait_until(f"the runs and endpoints of {old.id}", removable)
        if not (runs or endpoints):
            return
        for run in (each for each in runs if each["state"] in LIVE_RUN):
            with contextlib.suppress(NotFoundError):
                cancel_run(service, id=run["id"], **within)
        for endpoint in (each for each in endpoints if each["state"] not in GOING):
            with contextlib.suppress(NotFoundError):
                terminate(ctx, service, ENDPOINT, id=endpoint["id"], **within)
        ctx.wait_until(f"the runs and endpoints of {old.id} to end", lambda: not any(self._occupants(ctx, old)) or None)

    def _holder(self, ctx: Context[Cluster], new: Cluster) -> Json | None:
        """The virtual cluster that has the namespace."""
        _, cluster, namespace = _place(new)
        query = {"containerProviderId": cluster, "states": [*_STARTING, "RUNNING", "ARRESTED", "TERMINATING"]}
        listed: list[Json] = self.service(ctx, new).pages("list_virtual_clusters", "virtualClusters", **query)
        for other in listed:
            if other["containerProvider"].get("info", {}).get("eksInfo", {}).get("namespace") == namespace:
                return other
        return None

    def _await_namespace(self, ctx: Context[Cluster], new: Cluster, refusal: ApiError) -> None:
        """Wait for a virtual cluster that is leaving the namespace. One that stays is a Problem."""

        def free() -> bool | None:
            try:
                other = self._holder(ctx, new)
            except ApiError as error:
                if is_denied(error):
                    raise ProviderError(refusal.summary, "Import that one, or use another namespace.") from error
                raise
            if other and other["state"] not in GOING:
                raise _taken(new, other)
            return None if other else True

        ctx.wait_until(f'the namespace "{_place(new)[2]}" to be free', free)


def _place(cluster: Cluster) -> tuple[str, str, str]:
    provider = cluster.container_provider
    return (cluster.region or "").lower(), provider.id, provider.info.eks_info.namespace


def _has_limits(found: Json, wanted: Cluster) -> bool:
    from_api(limits := Scheduler(), found.get("schedulerConfiguration", {}))
    return not differs(limits, wanted.scheduler_configuration or Scheduler())


def _taken(new: Cluster, other: Json) -> ProviderError:
    _, cluster, namespace = _place(new)
    return ProviderError(
        f'The namespace "{namespace}" of {cluster} already has the virtual cluster {other["id"]}.',
        f'Import it with the id "{other["id"]}", or use another namespace. '
        "A replacement in the same namespace cannot use create_before_destroy.",
        at="container_provider",
    )


def _names(runs: list[Json], endpoints: list[Json]) -> str:
    """The first few of those that nobody has asked to end."""
    names = [f"job run {each['id']}" for each in runs if each["state"] in LIVE_RUN]
    names += [f"endpoint {each['id']}" for each in endpoints if each["state"] not in GOING]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _dropped(live: Cluster, written: Cluster) -> list[str]:
    pairs: list[tuple[Model, Model, str]] = [
        (live, written, "security_configuration_id"),
        (live, written, "session_enabled"),
        (live.container_provider.info.eks_info, written.container_provider.info.eks_info, "node_label"),
    ]
    chosen = [name for held, own, name in pairs if getattr(held, name) and known(own, name) and not getattr(own, name)]
    return omitted_blocks(live, written) + chosen
