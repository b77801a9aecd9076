"""The data source for virtual clusters."""

from typing import ClassVar, TypedDict

from resources.common.aws.base import AwsDataSource, RegionalModel
from resources.common.aws.mapping import Names, from_api
from resources.common.aws.tags import Tags
from resources.emr.service import CLUSTER, SERVICE, check_id, describe, existing
from tfplugin import Context, arg, output


class EksInfo(TypedDict):
    namespace: str


class Info(TypedDict):
    eks_info: list[EksInfo]


class ContainerProvider(TypedDict):
    """As in hashicorp/aws, to the last attribute: a value of another type could not be passed where that one is."""

    id: str
    type: str
    info: list[Info]


class FoundCluster(RegionalModel):
    """Looks up a virtual cluster by its id."""

    API_NAMES: ClassVar[Names] = {"virtual_cluster_id": "id"}

    virtual_cluster_id: str = arg("The virtual cluster's id.", validator=check_id)
    tags: dict[str, str] = arg("Its tags.", computed=True, settable=False)
    arn: str = output("Its ARN.")
    name: str = output("Its name.")
    state: str = output("Its state: `RUNNING` or `ARRESTED`.")
    created_at: str = output("When it was made, such as `2026-01-31 09:30:00 +0000 UTC`.")
    container_provider: ContainerProvider = output(
        "The EKS cluster, whose name is `id`, and the namespace.", as_list=True
    )


class ClusterLookup(AwsDataSource[FoundCluster]):
    service_name = SERVICE

    def read(self, ctx: Context[FoundCluster], state: FoundCluster) -> None:
        found = existing(describe(self.service(ctx, state), CLUSTER, id=state.virtual_cluster_id))
        from_api(state, found)
        state.id, state.tags = found["id"], Tags(self.api).visible(found.get("tags"))
        state.created_at = state.created_at.replace("T", " ").replace("Z", " +0000 UTC")  # as hashicorp/aws has it
