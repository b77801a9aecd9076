"""Implements the compute_fleet_status resource and data source."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from resources.clients import Clients
from resources.clients.pcluster import Json, Pcluster
from resources.common.aws.base import account_of, account_scope, region_of
from resources.parallelcluster import health, listing
from resources.parallelcluster.account import ManagedStacks, find_current_account
from resources.parallelcluster.arguments import CLUSTER_NAME, ENDPOINT_DOC, RegionalModel, split_import_id
from resources.parallelcluster.cluster.model import ClusterModel, RemoteCluster
from resources.parallelcluster.compute_fleet import REQUESTS, TARGET_STATUS, ComputeFleet
from resources.parallelcluster.go_format import go_time
from tfplugin import (
    Context,
    DataSource,
    ListResult,
    NotFoundError,
    Operation,
    Plan,
    ProviderError,
    Resource,
    Scope,
    Timeouts,
    UniqueIds,
    arg,
    differs,
    known,
    make_unknown,
    output,
    remove_from_state_command,
    under_pulumi,
)


class FleetDataSourceModel(RegionalModel):
    """The status of a cluster's compute fleet."""

    cluster_name: str = arg("The cluster's name.", validator=CLUSTER_NAME)
    status: str = output(
        "The fleet's status, such as `RUNNING`, `STOPPED` or `PROTECTED`; `ENABLED` or `DISABLED` with AWS Batch."
    )
    last_status_update_time: str = output("When the status last changed.")

    def flatten(self, found: Json) -> None:
        self.status, self.last_status_update_time = found["status"], go_time(found.get("lastStatusUpdatedTime"))


class FleetStatusModel(FleetDataSourceModel):
    """Keeps a cluster's compute fleet started or stopped.

    An apply waits until the fleet has that status. A start or stop made outside Terraform shows in
    the next plan, and so does a `PROTECTED` fleet. Destroying this resource leaves the fleet as it is.
    """

    cluster_name: str = arg(
        "The cluster's name.", validator=CLUSTER_NAME, replace_doc="only under Pulumi, where an id cannot change"
    )
    status_request: Literal["START_REQUESTED", "STOP_REQUESTED", "ENABLED", "DISABLED"] = arg(
        "The status to keep: `START_REQUESTED` or `STOP_REQUESTED` with Slurm, `ENABLED` or `DISABLED` with AWS "
        "Batch. Stopping a fleet terminates its running jobs."
    )
    id: str = output("The cluster's name.", use_state_for_unknown=True)
    cloudformation_stack_arn: str | None = output("The ARN of the cluster's stack.")
    api_endpoint: str | None = output(ENDPOINT_DOC)


class FleetStatusResource(Resource[FleetStatusModel, Clients]):
    timeouts = Timeouts(create="3h", update="3h")
    moves_from = ("aws-parallelcluster_compute_fleet_status",)
    import_id_format = "CLUSTER_NAME[@REGION]"
    identity, list_config = listing.BY_CLUSTER_NAME, listing.FleetFilter

    def modify_plan(self, ctx: Context[FleetStatusModel], plan: Plan[FleetStatusModel]) -> None:
        if known(plan.new, "cluster_name"):
            plan.new.id = plan.new.cluster_name
        else:
            make_unknown(plan.new, "id")
        plan.requires_replace("cluster_name", under_pulumi())  # there an update cannot change the id

    def validate_plan(self, ctx: Context[FleetStatusModel], plan: Plan[FleetStatusModel]) -> None:
        if plan.old and plan.changed("status_request", "region") and not plan.changed("cluster_name"):
            _require_recorded_to_stop(plan.old, plan.new)
        if plan.changed("status_request", "cluster_name", "region") and plan.new.status_request == "STOP_REQUESTED":
            cluster = plan.new.cluster_name if known(plan.new, "cluster_name") else "the cluster"
            ctx.warn(
                f"The apply will stop the compute fleet of {cluster}.",
                "Its running jobs will be terminated.",
                code="fleet_will_stop",
                at="status_request",
            )

    def display_name(self, state: FleetStatusModel) -> str | None:
        return state.cluster_name or None

    def stored_scope(self, state: FleetStatusModel) -> Scope:
        return account_scope(account_of(state.cloudformation_stack_arn))

    def current_scope(self, ctx: Context[FleetStatusModel], state: FleetStatusModel) -> str | None:
        stack = state.cloudformation_stack_arn
        return find_current_account(Pcluster(self.api, ctx, state.region), account_of(stack), state.api_endpoint, stack)

    def unique_ids(self, state: FleetStatusModel) -> UniqueIds:
        return (state.cloudformation_stack_arn,)

    def create(self, ctx: Context[FleetStatusModel], new: FleetStatusModel) -> None:
        api = Pcluster(self.api, ctx, new.region)
        if ctx.recently_written(ClusterModel):
            self._set_status(ctx, api, new, ctx.retry_not_found(lambda: self._verify_cluster(api, new)))
        else:
            self._set_status(ctx, api, new, self._verify_cluster(api, new))

    def read(self, ctx: Context[FleetStatusModel], state: FleetStatusModel) -> None:
        api, before = Pcluster(self.api, ctx, state.region), (state.status, state.last_status_update_time)
        state.flatten(ComputeFleet(api, state.cluster_name).describe())
        if not state.cloudformation_stack_arn:
            if ctx.importing or self.api.get(ManagedStacks).has_name(state.cluster_name):
                self._verify_cluster(api, state, adopt=ctx.importing)
        elif before != (state.status, state.last_status_update_time):
            self._verify_cluster(api, state)  # another cluster's fleet would have another time
        state.api_endpoint = api.endpoint
        if state.status != "UNKNOWN":  # as it is while the stack is busy
            request: Any = REQUESTS.get(state.status, state.status)
            state.status_request = request

    def update(self, ctx: Context[FleetStatusModel], old: FleetStatusModel, new: FleetStatusModel) -> None:
        if differs(old, new, "cluster_name", "region"):
            try:
                self.create(ctx, new)
            except NotFoundError as error:  # it is not the stored fleet that is gone
                raise ProviderError(error.summary, code=error.code, at="cluster_name") from error
        else:
            new.cloudformation_stack_arn = old.cloudformation_stack_arn
            api = Pcluster(self.api, ctx, new.region)
            cluster = self._verify_cluster(api, new, adopt=False)
            _require_recorded_to_stop(new, new)
            self._set_status(ctx, api, new, cluster)

    def delete(self, ctx: Context[FleetStatusModel], old: FleetStatusModel) -> None:
        pass

    def import_id(self, state: FleetStatusModel) -> str:
        return f"{state.cluster_name}@{state.region}" if state.region else state.cluster_name

    def import_state(self, state: FleetStatusModel, import_id: str) -> None:
        state.cluster_name, state.region = split_import_id(import_id, CLUSTER_NAME)
        state.id = state.cluster_name

    def list_resources(self, ctx: Operation, where: listing.FleetFilter) -> Iterator[ListResult]:
        return listing.fleets(Pcluster(self.api, ctx, where.region), where)

    @classmethod
    def get_identity(cls, state: FleetStatusModel) -> Mapping[str, str | None]:
        return {"cluster_name": state.cluster_name, "region": state.region or region_of(state.cloudformation_stack_arn)}

    @classmethod
    def generate_config(cls, config: FleetStatusModel) -> None:
        """Replace PROTECTED, which cannot be requested, with a start: only a running fleet becomes PROTECTED."""
        if config.status == "PROTECTED":
            config.status_request = "START_REQUESTED"

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        """Repair aws-tf's state, which has no `cluster_name` after an import, and a stale `id` after a rename."""
        stored["id"] = stored["cluster_name"] = stored.get("cluster_name") or stored.get("id")

    def _verify_cluster(self, api: Pcluster, state: FleetStatusModel, *, adopt: bool = True) -> Json:
        """Verify and record the cluster's stack, and return its description.

        A cluster that this configuration has replaced is accepted.

        Without `adopt`, a state that records no stack gets one only if this configuration manages it.
        """
        cluster = RemoteCluster(api, state.cluster_name).describe_unverified()
        if (stack := cluster["cloudformationStackArn"]) not in self.api.get(ManagedStacks):
            self.verify_ownership(state, scope=account_of(stack), ids=(stack,))
            if not adopt:
                return cluster
        state.cloudformation_stack_arn = stack
        return cluster

    def _set_status(self, ctx: Context[FleetStatusModel], api: Pcluster, new: FleetStatusModel, cluster: Json) -> None:
        if (
            new.status_request.endswith("_REQUESTED")
            and cluster.get("computeFleetStatus") != TARGET_STATUS[new.status_request]
        ):
            health.require_ready(cluster)
        new.id, new.api_endpoint = new.cluster_name, api.endpoint
        new.flatten(ComputeFleet(api, new.cluster_name).set_status(ctx, new.status_request))


def _require_recorded_to_stop(stored: FleetStatusModel, new: FleetStatusModel) -> None:
    """Refuse to stop a fleet if the state has only the cluster's name, which another account may use too."""
    if not stored.cloudformation_stack_arn and new.status_request in ("STOP_REQUESTED", "DISABLED"):
        raise ProviderError(
            f"Refusing to stop the compute fleet of {new.cluster_name}: the state does not record which cluster of "
            "that name it belongs to.",
            "Check that the credentials are for its account. Then remove this resource from the state with "
            f"`{remove_from_state_command()}`, and apply again. If this configuration manages the "
            "cluster, it is enough to take "
            "cluster_name from that resource and apply with a refresh.",
            code="cluster_not_recorded",
            at="status_request",
        )


class FleetStatusDataSource(DataSource[FleetDataSourceModel, Clients]):
    def read(self, ctx: Context[FleetDataSourceModel], state: FleetDataSourceModel) -> None:
        state.flatten(ComputeFleet(Pcluster(self.api, ctx, state.region), state.cluster_name).describe())
