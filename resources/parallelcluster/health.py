"""States of a cluster that no request can get past, and the way out of each."""

from resources.clients.pcluster import Json
from tfplugin import ProviderError


def stuck(found: Json) -> ProviderError | None:
    if found.get("cloudFormationStackStatus") != "UPDATE_ROLLBACK_FAILED":
        return None
    return ProviderError(
        f"The rollback of cluster {found['clusterName']} has failed, so neither it nor its fleet can be changed.",
        "Correct the cause, which the stack's events and the head node's chef-client.log give. Then run\n\n"
        f"  aws cloudformation continue-update-rollback --region {found['region']} --stack-name {found['clusterName']}"
        "\n\nand apply again. Its option --resources-to-skip passes over what cannot be rolled back.",
    )


def headless(found: Json) -> ProviderError | None:
    """The head node carries out each update, and moves a Slurm fleet. Without it, either waits until it times out."""
    head, title = found.get("headNode"), f"cluster {found['clusterName']}"
    if not head and not found["clusterStatus"].endswith("_IN_PROGRESS"):
        hint = (
            "If it was terminated, or the cluster never came up, only a new cluster helps. Save the data on its shared "
            "storage, then apply with -replace. That is refused until allow_storage_deletion names what it deletes."
        )
        return ProviderError(f"ParallelCluster shows no head node for {title}.", hint)
    if head and head.get("state") in ("stopping", "stopped"):
        command = f"aws ec2 start-instances --region {found['region']} --instance-ids {head.get('instanceId')}"
        return ProviderError(
            f"The head node of {title} is {head['state']}.", f"Start it, and apply again:\n\n  {command}"
        )
    return None


def require_ready(found: Json) -> None:
    if problem := stuck(found) or headless(found):
        raise problem
