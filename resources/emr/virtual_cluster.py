"""The muster_emrcontainers_virtual_cluster resource."""

import contextlib
from typing import Literal

from resources.common.aws.base import AwsModel, CheckDeniedError, best_effort, is_denied, safety_check
from resources.common.aws.consistency import wait_for_write
from resources.common.aws.mapping import Json, from_api, to_api
from resources.common.dropped_settings import warn_of_dropped
from resources.emr.base import (
    ARRESTED,
    CLUSTER,
    DELETED_STATES,
    ENDPOINT,
    LIVE_RUN,
    SERVICE,
    STALE_SECONDS,
    TERMINATED_WITH_ERRORS,
    EmrResource,
    cancel_run,
    check_id,
    check_name,
    once_reachable,
    reason,
    require_not_deleted,
    terminate,
)
from resources.emr.listing import BY_ID, ListResource, ParentClusterFilter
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
"""For how long EKS may still refuse EMR after it has been granted access to the namespace."""

_STARTING = ["SUBMITTED", "BOOTSTRAPPING"]
_LISTING = f"{SERVICE}:ListJobRuns and {SERVICE}:ListManagedEndpoints"
_HINT = "Let them finish, cancel or delete them, or apply force_destroy = true first."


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
    eks_info: EksInfo = block("The namespace and nodes in the EKS cluster.", as_list=True)


class ContainerProvider(Model):
    id: str = arg(
        "The EKS cluster's name.", validator=matches(r"[0-9A-Za-z][\w-]{0,99}", "a cluster's name, not its ARN")
    )
    type: Literal["EKS"] = arg("The kind of cluster.")
    info: Info = block("Where in the cluster jobs run.", as_list=True)


class Scheduler(Model):
    max_concurrent_job_runs: int | None = arg(
        "How many jobs run at once. Default: 1000.", default=None, null_means=1000, validator=between(1, 1000)
    )
    max_in_queue_job_runs: int | None = arg("How many runs may wait.", default=None, validator=between(1, 1000))


class VirtualCluster(AwsModel):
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
        "On destroy, cancel the unfinished job runs and delete the endpoints that are still in the virtual cluster, "
        "whoever created them. Otherwise they make the destroy fail, as does a missing permission to list them. Set it "
        "in an earlier apply.",
        default=False,
        local=True,
    )
    state: str = output("Its state: `RUNNING`, or `ARRESTED` if EMR has lost its access to the namespace.")


class VirtualClusterResource(ListResource[VirtualCluster], EmrResource[VirtualCluster]):
    kind = CLUSTER
    moves_from = ("aws_emrcontainers_virtual_cluster",)
    import_id_format = "VIRTUAL_CLUSTER_ID"
    identity, list_config = BY_ID, ParentClusterFilter
    timeouts = Timeouts(create="20m", delete="90m")

    def validate_plan(self, ctx: Context[VirtualCluster], plan: Plan[VirtualCluster]) -> None:
        if not (old := plan.replaced):
            return
        wanted, other = clone(plan.config), None
        with best_effort("read the virtual cluster"):
            from_api(live := clone(old), self.describe(ctx, old))
            warn_of_dropped(ctx, f"The virtual cluster that replaces {old.id}", _dropped(live, wanted))
        with best_effort("look at the new namespace"):
            self.service(ctx, wanted)
            other = self._namespace_owner(ctx, wanted) if _location(wanted) != _location(old) else None
        if other and other["state"] not in DELETED_STATES:
            raise _namespace_taken_error(wanted, other)

    def create(self, ctx: Context[VirtualCluster], new: VirtualCluster) -> None:
        eks_info = new.container_provider.info.eks_info
        for model, name in ((new, "security_configuration_id"), (new, "session_enabled"), (eks_info, "node_label")):
            setattr(model, name, getattr(model, name))  # left unknown, they would cost a read
        try:
            self._create_when_authorized(ctx, new)
        except ApiError as error:
            if "already exists" not in error.api_message:
                raise
            self._wait_for_namespace(ctx, new, error)
            self._create_when_authorized(ctx, new)

        def status() -> tuple[str, str]:
            found = ctx.retry_not_found(lambda: self.describe(ctx, new))
            new.arn, new.state = found["arn"], found["state"]
            return new.state, reason(found)

        ctx.wait_for_status(f"the virtual cluster {new.id}", status, {"RUNNING"}, _STARTING)

    def read(self, ctx: Context[VirtualCluster], state: VirtualCluster) -> None:
        found = require_not_deleted(self.describe(ctx, state))
        from_api(state, found)
        self.tags.read(state, found.get("tags"))
        if state.state in (ARRESTED, TERMINATED_WITH_ERRORS):
            ctx.warn(
                f"The virtual cluster {state.id} is {state.state}, and runs no jobs.",
                f"{reason(found)} Restore EMR's access to the namespace, or replace the virtual cluster.".strip(),
                code="invalid_status",
            )

    def update(self, ctx: Context[VirtualCluster], old: VirtualCluster, new: VirtualCluster) -> None:
        super().update(ctx, old, new)
        if differs(old, new, "scheduler_configuration"):
            limits = to_api(new.scheduler_configuration) if new.scheduler_configuration else {}
            service, request = self.service(ctx, old), {"id": old.id, "schedulerConfiguration": limits}
            ctx.retry(lambda: once_reachable(service, "update_virtual_cluster", **request))
            wait_for_write(ctx, lambda: self.describe(ctx, old), lambda found: not found or _has_limits(found, new))

    def rollback(self, ctx: Context[VirtualCluster], made: VirtualCluster, old: VirtualCluster | None) -> bool:
        """Keep it: a namespace can have only one, so the next apply reports its import id."""
        return False

    def is_replacement_for(self, stored: VirtualCluster, new: VirtualCluster) -> bool:
        return _location(stored) == _location(new)

    def validate_destroy(self, ctx: Context[VirtualCluster], old: VirtualCluster) -> None:
        if old.force_destroy:
            summary = f"The virtual cluster {_title(old)} will have its job runs cancelled and its endpoints deleted."
            ctx.warn(summary, "force_destroy allows that.", code="jobs_will_be_terminated")
            return
        with best_effort("list the runs and endpoints"):
            if names := _names(*self._runs_and_endpoints(ctx, old)):
                detail = f"If they are still there by then, the apply fails and keeps the virtual cluster. {_HINT}"
                ctx.warn(f"The virtual cluster {_title(old)} is in use: {names}.", detail, code="in_use")

    def delete(self, ctx: Context[VirtualCluster], old: VirtualCluster) -> None:
        if self.describe(ctx, old)["state"] not in DELETED_STATES:
            self._empty(ctx, old)
        terminate(ctx, self.service(ctx, old), CLUSTER, id=old.id)

    def _create_when_authorized(self, ctx: Context[VirtualCluster], new: VirtualCluster) -> None:
        def unauthorized(error: ApiError) -> bool:
            return "Unauthorized to perform" in error.api_message

        try:
            ctx.retry(
                lambda: self.send_create(ctx, new, to_api(new)), on=ApiError, when=unauthorized, seconds=GRANT_SECONDS
            )
        except ApiError as error:
            if unauthorized(error):
                error.detail = "Give EMR access to the namespace: `eksctl create iamidentitymapping --service-name "
                error.code = "namespace_access_denied"
                error.detail += f"{SERVICE}`, or an EKS access entry."
            raise

    def _runs_and_endpoints(self, ctx: Context[VirtualCluster], old: VirtualCluster) -> tuple[list[Json], list[Json]]:
        """Return the unfinished job runs and the endpoints that are in the virtual cluster."""

        def listed(operation: str, key: str, *states: str) -> list[Json]:
            try:
                with safety_check(f"whether the virtual cluster {_title(old)} is in use", _LISTING):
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

    def _empty(self, ctx: Context[VirtualCluster], old: VirtualCluster) -> None:
        service, within = self.service(ctx, old), {"virtualClusterId": old.id}
        is_consistent = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def removable() -> tuple[list[Json], list[Json]] | None:
            """Wait a moment before failing: a listing may still show what this apply has just cancelled or deleted."""
            found = self._runs_and_endpoints(ctx, old)
            if old.force_destroy or not (names := _names(*found)):
                return found
            if is_consistent():
                raise ProviderError(f"The virtual cluster {_title(old)} is in use: {names}.", _HINT, code="in_use")
            return None

        runs, endpoints = ctx.wait_until(f"the runs and endpoints of {old.id}", removable)
        if not (runs or endpoints):
            return
        for run in (each for each in runs if each["state"] in LIVE_RUN):
            with contextlib.suppress(NotFoundError):
                cancel_run(service, id=run["id"], **within)
        for endpoint in (each for each in endpoints if each["state"] not in DELETED_STATES):
            with contextlib.suppress(NotFoundError):
                terminate(ctx, service, ENDPOINT, id=endpoint["id"], **within)
        ctx.wait_until(
            f"the runs and endpoints of {old.id} to stop", lambda: not any(self._runs_and_endpoints(ctx, old)) or None
        )

    def _namespace_owner(self, ctx: Context[VirtualCluster], new: VirtualCluster) -> Json | None:
        """Return the virtual cluster that has the namespace, if any."""
        _, cluster, namespace = _location(new)
        query = {"containerProviderId": cluster, "states": [*_STARTING, "RUNNING", "ARRESTED", "TERMINATING"]}
        listed: list[Json] = self.service(ctx, new).pages("list_virtual_clusters", "virtualClusters", **query)
        for other in listed:
            if other["containerProvider"].get("info", {}).get("eksInfo", {}).get("namespace") == namespace:
                return other
        return None

    def _wait_for_namespace(self, ctx: Context[VirtualCluster], new: VirtualCluster, refusal: ApiError) -> None:
        """Wait until the namespace's virtual cluster has been deleted. Fail if it is not being deleted."""

        def free() -> bool | None:
            try:
                other = self._namespace_owner(ctx, new)
            except ApiError as error:
                if is_denied(error):
                    hint = "Import that one, or use another namespace."
                    raise ProviderError(refusal.summary, hint, code="already_exists") from error
                raise
            if other and other["state"] not in DELETED_STATES:
                raise _namespace_taken_error(new, other)
            return None if other else True

        ctx.wait_until(f'the namespace "{_location(new)[2]}" to be free', free)


def _title(cluster: VirtualCluster) -> str:
    return f"{cluster.name} ({cluster.id})"


def _location(cluster: VirtualCluster) -> tuple[str, str, str]:
    provider = cluster.container_provider
    return (cluster.region or "").lower(), provider.id, provider.info.eks_info.namespace


def _has_limits(found: Json, wanted: VirtualCluster) -> bool:
    from_api(limits := Scheduler(), found.get("schedulerConfiguration", {}))
    return not differs(limits, wanted.scheduler_configuration or Scheduler())


def _namespace_taken_error(new: VirtualCluster, other: Json) -> ProviderError:
    _, cluster, namespace = _location(new)
    return ProviderError(
        f'The namespace "{namespace}" of {cluster} already has the virtual cluster {other["id"]}.',
        f'Import it with the id "{other["id"]}", or use another namespace. '
        "A replacement in the same namespace cannot use create_before_destroy.",
        code="already_exists",
        at="container_provider",
    )


def _names(runs: list[Json], endpoints: list[Json]) -> str:
    """Name the first few runs and endpoints that are not already being cancelled or deleted."""
    names = [f"job run {each['id']}" for each in runs if each["state"] in LIVE_RUN]
    names += [f"endpoint {each['id']}" for each in endpoints if each["state"] not in DELETED_STATES]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _dropped(live: VirtualCluster, written: VirtualCluster) -> list[str]:
    pairs: list[tuple[Model, Model, str]] = [
        (live, written, "security_configuration_id"),
        (live, written, "session_enabled"),
        (live.container_provider.info.eks_info, written.container_provider.info.eks_info, "node_label"),
    ]
    chosen = [
        name for current, own, name in pairs if getattr(current, name) and known(own, name) and not getattr(own, name)
    ]
    return omitted_blocks(live, written) + chosen
