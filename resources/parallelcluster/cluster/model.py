"""Declares the cluster resource's attributes, and how to address a cluster in ParallelCluster."""

from typing import Literal

from resources.clients.pcluster import Json
from resources.common.documents import clean, load_mapping, same_yaml
from resources.parallelcluster import storage
from resources.parallelcluster.arguments import CLUSTER_NAME, StackModel, check_one_region
from resources.parallelcluster.remote import RemoteStack
from tfplugin import NotFoundError, arg, config_validator, output

CONFIGURATION = "cluster_configuration"
"""The attribute that errors point at.

Warnings do not: the CLI would quote its source, with any secrets, in each plan.
"""


class ClusterModel(StackModel):
    """An AWS ParallelCluster cluster.

    Destroying or replacing it deletes its stack, with the EBS, EFS and FSx storage that the cluster
    manages, unless the configuration gives that a `DeletionPolicy`. Only a new name or region
    replaces it: a change that ParallelCluster cannot make in place is an error, and so is an update
    or a replacement that would delete storage which `allow_storage_deletion` does not name.

    The provider's `cluster_defaults` block gives `deletion_protection`, `stop_fleet_for_update`,
    `plan_check` and `allow_storage_deletion` to each cluster that does not set them.
    """

    cluster_name: str = arg("The cluster's name.", requires_replace=True, validator=CLUSTER_NAME)
    cluster_configuration: str = arg(
        "ParallelCluster's cluster configuration, as YAML text. Comments, layout and the order of "
        "keys are ignored when comparing.",
        validator=load_mapping,
        semantic_equals=same_yaml,
    )
    plan_check: Literal["warn", "error", "off"] = arg(
        "Whether a plan dry-runs a new or changed configuration, and whether a refusal is a warning or an error. "
        "Under `warn` too, what is certain to fail is an error, such as a misspelt key or a change that needs a new "
        "cluster, and so is any refusal of a replacement.",
        default="warn",
        local=True,
    )
    stop_fleet_for_update: bool = arg(
        "Stop the compute fleet if an update needs that, and start it again afterwards. "
        "Stopping it terminates its jobs.",
        default=False,
        local=True,
    )
    force_update: bool = arg(
        "Skip ParallelCluster's update policies. That can replace the head node, with the data on its disk. "
        "Turning it on runs one update even if the configuration is unchanged.",
        default=False,
        local=True,
    )
    deletion_protection: bool = arg(
        "Refuse to destroy or replace the cluster, and to delete its storage in an update. A cluster whose "
        "`create_failed` is true can still be destroyed or replaced.",
        default=False,
        local=True,
    )
    allow_storage_deletion: set[str] = arg(
        "The `Name` of each managed `SharedStorage` that an update or a replacement may delete, with its data. "
        "The EFS of `HeadNode.SharedStorageType: Efs` is `internal_pcluster_shared`. `*` allows all, even if the "
        "cluster's configuration cannot be read. It has no effect under `deletion_protection`.",
        default=set(),
        local=True,
    )
    storage_deleted_on_destroy: list[str] | None = output(
        "The managed storage whose data a destroy or a replacement deletes.", use_state_for_unknown=True
    )
    create_failed: bool | None = output(
        "True if muster saw its create fail. Until it is untainted, it may be replaced or destroyed despite "
        "`deletion_protection`, and without `allow_storage_deletion`.",
        use_state_for_unknown=True,
    )
    overrides_default_protection: bool | None = output(
        "True if the cluster's own `deletion_protection` is recorded as overriding that of `cluster_defaults`.",
        use_state_for_unknown=True,
    )
    cluster_status: str = output("Its status, such as `CREATE_COMPLETE` or `UPDATE_FAILED`.")
    cloudformation_stack_status: str = output("The status of its stack.")
    head_node_instance_id: str | None = output("The head node's instance id.", use_state_for_unknown=True)
    head_node_private_ip: str | None = output("The head node's private address.", use_state_for_unknown=True)
    head_node_public_ip: str | None = output(
        "The head node's public address, if it has one.", use_state_for_unknown=True
    )
    stored_configuration_sha256: str | None = output("The checksum of the YAML that ParallelCluster has stored.")
    fleet_restart_pending: bool = output(
        "True if an apply stopped the fleet and was interrupted. The next apply starts the fleet again."
    )

    @config_validator
    def validate_region(self) -> None:
        check_one_region(self.region, self.cluster_configuration)

    def flatten(self, found: Json) -> None:
        super().flatten(found)
        head = found.get("headNode") or {}
        self.id = self.cluster_name = found["clusterName"]
        self.cluster_status = found["clusterStatus"]
        self.cloudformation_stack_status = found["cloudFormationStackStatus"]
        self.head_node_instance_id = head.get("instanceId")
        self.head_node_private_ip, self.head_node_public_ip = head.get("privateIpAddress"), head.get("publicIpAddress")

    def list_storage(self) -> None:
        deleted = [each.name for each in storage.managed(self.cluster_configuration) if each.loses_data]
        self.storage_deleted_on_destroy = None if self.cluster_configuration is None else sorted(deleted)

    def request(self) -> Json:
        text = clean(self.cluster_configuration)
        return {"clusterName": self.cluster_name, "clusterConfiguration": text, **self.validation()}


class RemoteCluster(RemoteStack):
    kind, key, status_key = "cluster", "clusterName", "clusterStatus"
    billing_note = (
        "Its head node and storage, if they were created, are kept for debugging. You are billed for them until the "
        "next apply or destroy removes them."
    )

    def describe_unverified(self) -> Json:
        found = super().describe_unverified()
        if any(tag.get("key") == "parallelcluster:image_id" for tag in found.get("tags") or []):
            raise NotFoundError(f"{self.name} is the stack of an image build, not a cluster.")
        return found
