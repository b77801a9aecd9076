"""muster_emrcontainers_virtual_cluster, and its data source."""

import contextlib
from typing import ClassVar, Literal

from resources.common.aws import AwsDataSource, AwsObject, Regional
from resources.common.mapping import Json, Names, from_api, to_api
from resources.common.tags import Tags
from resources.emr.service import (
    BROKEN,
    CLUSTER,
    ENDPOINT,
    GOING,
    LIVE_RUN,
    SERVICE,
    EmrResource,
    cancel_run,
    check_id,
    check_name,
    describe,
    reason,
    terminate,
)
from tfplugin import (
    CallError,
    Context,
    Gone,
    Model,
    NotFound,
    Problem,
    Timeouts,
    arg,
    between,
    block,
    differs,
    matches,
    output,
)

_STARTING = ["SUBMITTED", "BOOTSTRAPPING"]


class EksInfo(Model):
    namespace: str = arg(
        "The Kubernetes namespace. It can hold one virtual cluster.",
        default="default",
        check=matches(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "up to 63 lower-case letters, digits and inner hyphens"),
    )


class Info(Model):
    eks_info: EksInfo = block("The place in the EKS cluster.", as_list=True)


class ContainerProvider(Model):
    id: str = arg("The EKS cluster's name.", check=matches(r"[0-9A-Za-z][\w-]{0,99}", "a cluster's name, not its ARN"))
    type: Literal["EKS"] = arg("The kind of cluster.")
    info: Info = block("The place in the cluster.", as_list=True)


class Scheduler(Model):
    max_concurrent_job_runs: int | None = arg("How many runs go at once.", default=None, check=between(1, 1000))
    max_in_queue_job_runs: int | None = arg("How many runs may wait.", default=None, check=between(1, 1000))


class Cluster(AwsObject):
    """Registers a namespace of an EKS cluster with EMR, so that jobs can run in it."""

    name: str = arg("The name. It need not be unique.", replace=True, check=check_name)
    container_provider: ContainerProvider = block("Where jobs run.", as_list=True, replace=True)
    security_configuration_id: str | None = arg(
        "An EMR security configuration.", computed=True, replace=True, check=check_id
    )
    scheduler_configuration: Scheduler | None = block(
        "Limits on job runs. Without this block, limits set elsewhere are left alone.", as_list=True
    )
    force_destroy: bool = arg(
        "On destroy, cancel the live job runs and delete the endpoints that are still in the virtual cluster, "
        "whoever made them. Otherwise they make the destroy fail.",
        default=False,
        local=True,
    )
    state: str = output("`RUNNING`, or `ARRESTED` if EMR has lost its access to the namespace.")


class ClusterResource(EmrResource[Cluster]):
    kind = CLUSTER
    moves_from = ("aws_emrcontainers_virtual_cluster",)
    import_form = "VIRTUAL_CLUSTER_ID"
    timeouts = Timeouts(create="20m", delete="90m")

    def create(self, ctx: Context[Cluster], new: Cluster) -> None:
        new.security_configuration_id = new.security_configuration_id or None  # or it would cost a read
        try:
            self.make(ctx, new, to_api(new))
        except CallError as error:
            if "Unauthorized to perform" in error.message:
                error.detail = "Give EMR access to the namespace: `eksctl create iamidentitymapping --service-name "
                error.detail += f"{SERVICE}`, or an EKS access entry."
            if "already exists" not in error.message:
                raise
            self._await_namespace(ctx, new)
            self.make(ctx, new, to_api(new))

        def status() -> tuple[str, str]:
            found = ctx.visible(lambda: self.describe(ctx, new))
            new.arn, new.state = found["arn"], found["state"]
            return new.state, reason(found)

        ctx.wait(f"the virtual cluster {new.id}", status, {"RUNNING"}, _STARTING)

    def read(self, ctx: Context[Cluster], state: Cluster) -> None:
        found = _existing(self.describe(ctx, state))
        limited = state.scheduler_configuration or ctx.importing
        from_api(state, found, skip=() if limited else ("scheduler_configuration",))
        self.tags.read(state, found.get("tags"))
        if state.state in ("ARRESTED", BROKEN):
            ctx.warn(
                f"The virtual cluster {state.id} is {state.state}, and runs no jobs.",
                f"{reason(found)} Restore EMR's access to the namespace, or replace the virtual cluster.".strip(),
            )

    def update(self, ctx: Context[Cluster], old: Cluster, new: Cluster) -> None:
        super().update(ctx, old, new)
        if differs(old, new, "scheduler_configuration"):
            limits = to_api(new.scheduler_configuration) if new.scheduler_configuration else {}
            self.service(ctx, old).call("update_virtual_cluster", id=old.id, schedulerConfiguration=limits)

    def abandon(self, ctx: Context[Cluster], made: Cluster, old: Cluster | None) -> bool:
        """It stays: a namespace holds only one, so the next apply gives its import id."""
        return False

    def takes_place_of(self, stored: Cluster, new: Cluster) -> bool:
        return not differs(stored, new, "region", "container_provider")

    def review_destroy(self, ctx: Context[Cluster], old: Cluster) -> None:
        if old.force_destroy:
            ctx.warn(f"The live job runs and the endpoints of the virtual cluster {old.id} will be ended.")

    def delete(self, ctx: Context[Cluster], old: Cluster) -> None:
        if self.describe(ctx, old)["state"] not in GOING:
            self._empty(ctx, old)
        terminate(ctx, self.service(ctx, old), CLUSTER, id=old.id)

    def _empty(self, ctx: Context[Cluster], old: Cluster) -> None:
        service, within = self.service(ctx, old), {"virtualClusterId": old.id}

        def listed(operation: str, key: str, *states: str) -> list[Json]:
            try:
                return service.pages(operation, key, states=states, **within)
            except CallError as error:
                if error.status != 404 and error.code not in ("AccessDeniedException", "ResourceNotFoundException"):
                    raise
                return []  # a role that sufficed for hashicorp/aws may not list them: the service then decides

        def occupants() -> tuple[list[Json], list[Json]]:
            return (
                listed("list_job_runs", "jobRuns", *LIVE_RUN, "CANCEL_PENDING"),
                listed("list_managed_endpoints", "endpoints", "CREATING", "ACTIVE", "TERMINATING"),
            )

        runs, endpoints = occupants()
        if not (runs or endpoints):
            return
        live = [run["id"] for run in runs if run["state"] in LIVE_RUN]
        active = [endpoint["id"] for endpoint in endpoints if endpoint["state"] not in GOING]
        if (live or active) and not old.force_destroy:
            names = [f"job run {each}" for each in live] + [f"endpoint {each}" for each in active]
            more = f" and {len(names) - 10} more" if len(names) > 10 else ""
            raise Problem(
                f"The virtual cluster is in use: {', '.join(names[:10])}{more}.",
                "Let them finish or end them, or apply force_destroy = true first.",
            )
        for run in live:
            with contextlib.suppress(NotFound):
                cancel_run(service, id=run, **within)
        for endpoint in active:
            with contextlib.suppress(NotFound):
                terminate(ctx, service, ENDPOINT, id=endpoint, **within)
        ctx.until(f"the runs and endpoints of {old.id} to end", lambda: not any(occupants()) or None)

    def _await_namespace(self, ctx: Context[Cluster], new: Cluster) -> None:
        """Wait for a virtual cluster that is leaving the namespace. One that stays is a Problem."""
        provider, service = new.container_provider, self.service(ctx, new)
        namespace = provider.info.eks_info.namespace

        def free() -> bool | None:
            states = [*_STARTING, "RUNNING", "ARRESTED", "TERMINATING"]
            for other in service.pages(
                "list_virtual_clusters", "virtualClusters", containerProviderId=provider.id, states=states
            ):
                if other["containerProvider"].get("info", {}).get("eksInfo", {}).get("namespace") != namespace:
                    continue
                if other["state"] in GOING:
                    return None
                raise Problem(
                    f'The namespace "{namespace}" of {provider.id} already has the virtual cluster {other["id"]}.',
                    f'Import it with the id "{other["id"]}", or use another namespace. '
                    "A replacement in the same namespace cannot use create_before_destroy.",
                    at="container_provider",
                )
            return True

        ctx.until(f'the namespace "{namespace}" to be free', free)


class FoundCluster(Regional):
    """Looks up a virtual cluster by its id."""

    API_NAMES: ClassVar[Names] = {"virtual_cluster_id": "id"}

    virtual_cluster_id: str = arg("The id.", check=check_id)
    tags: dict[str, str] = arg("Its tags.", computed=True, settable=False)
    arn: str = output("The ARN.")
    name: str = output("The name.")
    state: str = output("`RUNNING` or `ARRESTED`.")
    created_at: str = output("When it was made, such as `2026-01-31 09:30:00 +0000 UTC`.")
    container_provider: ContainerProvider = output("The EKS cluster and the namespace.", as_list=True)


class ClusterLookup(AwsDataSource[FoundCluster]):
    service_name = SERVICE

    def read(self, ctx: Context[FoundCluster], state: FoundCluster) -> None:
        found = _existing(describe(self.service(ctx, state), CLUSTER, id=state.virtual_cluster_id))
        from_api(state, found)
        state.id, state.tags = found["id"], Tags(self.api).visible(found.get("tags"))
        state.created_at = state.created_at.replace("T", " ").replace("Z", " +0000 UTC")  # as hashicorp/aws has it


def _existing(found: Json) -> Json:
    if found["state"] in GOING:
        raise Gone(f"The virtual cluster {found['id']} is {found['state']}.")
    return found
