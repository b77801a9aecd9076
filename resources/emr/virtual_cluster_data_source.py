"""The muster_emrcontainers_virtual_cluster data source."""

from typing import ClassVar, TypedDict

from resources.common.aws.base import AwsDataSource, RegionalModel
from resources.common.aws.mapping import Names, from_api
from resources.common.aws.tags import Tags
from resources.emr.base import CLUSTER, SERVICE, check_id, describe, require_not_deleted
from tfplugin import Context, arg, output


class EksInfo(TypedDict):
    namespace: str


class Info(TypedDict):
    eks_info: list[EksInfo]


class ContainerProvider(TypedDict):
    """Exactly hashicorp/aws's type, so that the value can be passed wherever that one's is."""

    id: str
    type: str
    info: list[Info]


class ClusterData(RegionalModel):
    """Looks up a virtual cluster by its id."""

    API_NAMES: ClassVar[Names] = {"virtual_cluster_id": "id"}

    virtual_cluster_id: str = arg("The virtual cluster's id.", validator=check_id)
    tags: dict[str, str] = arg("Its tags.", computed=True, settable=False)
    arn: str = output("Its ARN.")
    name: str = output("Its name.")
    state: str = output("Its state: `RUNNING` or `ARRESTED`.")
    created_at: str = output("When it was created, such as `2026-01-31 09:30:00 +0000 UTC`.")
    container_provider: ContainerProvider = output(
        "The EKS cluster, whose name is `id`, and the namespace.", as_list=True
    )


class VirtualClusterDataSource(AwsDataSource[ClusterData]):
    service_name = SERVICE

    def read(self, ctx: Context[ClusterData], state: ClusterData) -> None:
        found = require_not_deleted(describe(self.service(ctx, state), CLUSTER, id=state.virtual_cluster_id))
        from_api(state, found)
        state.id, state.tags = found["id"], Tags(self.api).visible(found.get("tags"))
        state.created_at = state.created_at.replace("T", " ").replace("Z", " +0000 UTC")  # as hashicorp/aws has it
