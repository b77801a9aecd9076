"""The schema of muster_batch_job_definition."""

from typing import ClassVar, Literal

from resources.batch.attempts import AttemptTimeout, Retries
from resources.batch.base import NAME
from resources.batch.consumables import Consumables
from resources.batch.definition.pod import EksProperties
from resources.batch.properties import document
from resources.common.aws.base import AwsModel
from resources.common.aws.mapping import Names
from tfplugin import ProviderError, arg, between, block, config_validator, exactly_one, output

DOCUMENTS = {
    "container_properties": "ContainerProperties",
    "ecs_properties": "EcsProperties",
    "node_properties": "NodeProperties",
}
PLAIN = (
    "type",
    "parameters",
    "platform_capabilities",
    "propagate_tags",
    "scheduling_priority",
    "retry_strategy",
    "timeout",
    "eks_properties",
    "consumable_resource_properties",
)
REVISED = (*PLAIN, *DOCUMENTS)
"""The arguments whose change registers a new revision."""


class Definition(
    AwsModel, docs={"id": "The revision's ARN. Under Pulumi, whose ids cannot change, it is `arn_prefix`."}
):
    """Says how to run a job. Changing anything except tags registers a new revision.

    JSON properties take the keys of Batch's API, in any letter case. They are checked at plan, and
    compared by what they mean to Batch.
    """

    API_NAMES: ClassVar[Names] = {"name": "jobDefinitionName"}

    name: str = arg("The definition's name.", requires_replace=True, validator=NAME)
    type: Literal["container", "multinode"] = arg(
        "The kind of job. `multinode` is for parallel jobs on several instances."
    )
    container_properties: str | None = document("One container on ECS or Fargate: `ContainerProperties`, as JSON.")
    ecs_properties: str | None = document("Several containers on ECS or Fargate: `EcsProperties`, as JSON.")
    node_properties: str | None = document("The nodes of a `multinode` job: `NodeProperties`, as JSON.")
    eks_properties: EksProperties | None = block("A pod on EKS.", as_list=True)
    parameters: dict[str, str] = arg("Default values for the `Ref::NAME` placeholders of the command.", default={})
    platform_capabilities: set[Literal["EC2", "FARGATE", "MANAGED_INSTANCES"]] = arg(
        "Where jobs may run. Default: `EC2`.", default=set()
    )
    propagate_tags: bool = arg("Copy the tags of the definition and the job to the ECS task.", default=False)
    scheduling_priority: int | None = arg(
        "Orders the jobs of one share in a fair-share queue, highest first.", default=None, validator=between(0, 9999)
    )
    retry_strategy: Retries | None = block("When to try a failed job again.", as_list=True)
    timeout: AttemptTimeout | None = block("How long a job may run.", as_list=True)
    consumable_resource_properties: Consumables | None = block(
        "Consumable resources, such as licences, that a job uses.", as_list=True
    )
    deregister_on_new_revision: bool = arg(
        "Deregister the previous revision when a change registers a new one. If false, earlier revisions stay, even "
        "after a destroy.",
        default=True,
        local=True,
    )
    arn: str = output("The revision's ARN.", use_state_for_unknown=True)
    arn_prefix: str = output(
        "The ARN without the revision, which refers to the latest active one.", use_state_for_unknown=True
    )
    revision: int = output("The revision's number.", use_state_for_unknown=True)
    superseded_arn: str | None = output(
        "Normally null. After an update that failed part-way, the previous revision, for the next apply to deregister.",
        use_state_for_unknown=True,
    )

    @config_validator
    def properties_fit_type(self) -> None:
        single = ("container_properties", "ecs_properties", "eks_properties")
        for name in single if self.type == "multinode" else ("node_properties",):
            if getattr(self, name):
                summary = f"It does not apply to the type {self.type}."
                raise ProviderError(summary, "Remove it, or change the type.", code="not_applicable", at=name)
        exactly_one(self, *(("node_properties",) if self.type == "multinode" else single))

    @config_validator
    def nodes_are_instances(self) -> None:
        if self.type == "multinode" and "FARGATE" in self.platform_capabilities:
            summary = "Multi-node jobs do not run on Fargate."
            raise ProviderError(summary, "Use EC2.", code="not_applicable", at="platform_capabilities")
