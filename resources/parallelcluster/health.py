"""Detects the cluster states that block every request, and says how to recover from each."""

from resources.clients.pcluster import Json
from tfplugin import ProviderError, replace_command


def rollback_error(found: Json) -> ProviderError | None:
    if found.get("cloudFormationStackStatus") != "UPDATE_ROLLBACK_FAILED":
        return None
    return ProviderError(
        f"The rollback of cluster {found['clusterName']} has failed, so neither it nor its fleet can be changed.",
        "Correct the cause, which the stack's events and the head node's chef-client.log give. Then run\n\n"
        f"  aws cloudformation continue-update-rollback --region {found['region']} --stack-name {found['clusterName']}"
        "\n\nand apply again. Its option --resources-to-skip skips what cannot be rolled back.",
        code="stack_rollback_failed",
    )


def head_node_error(found: Json) -> ProviderError | None:
    """Return an error if the head node is missing or stopped.

    An update, or a Slurm fleet's start or stop, would hang.
    """
    head, title = found.get("headNode"), f"cluster {found['clusterName']}"
    if not head and not found["clusterStatus"].endswith("_IN_PROGRESS"):
        hint = (
            "If it was terminated, or the cluster never came up, only a new cluster helps. Save the data on its shared "
            f"storage, then run {replace_command()}. That is refused until allow_storage_deletion names the "
            "storage that it deletes."
        )
        return ProviderError(f"ParallelCluster shows no head node for {title}.", hint, code="no_head_node")
    if head and head.get("state") in ("stopping", "stopped"):
        command = f"aws ec2 start-instances --region {found['region']} --instance-ids {head.get('instanceId')}"
        return ProviderError(
            f"The head node of {title} is {head['state']}.",
            f"Start it, and apply again:\n\n  {command}",
            code="head_node_stopped",
        )
    return None


def require_ready(found: Json) -> None:
    if error := rollback_error(found) or head_node_error(found):
        raise error
