"""The provider's defaults for ParallelCluster's clusters."""

from typing import Literal

from tfplugin import Model, arg, each, matches

CLUSTER_NAME_PATTERN = r"[a-zA-Z][a-zA-Z0-9-]{1,59}"

_STORAGE = matches(
    rf"{CLUSTER_NAME_PATTERN}/(\*|[^\s*]([^*\n]*[^\s*])?)",
    'CLUSTER/STORAGE, the name of a cluster and the Name of its storage, such as "research/scratch"',
)


class ClusterDefaults(Model):
    deletion_protection: bool | None = arg(
        "Refuse to destroy or replace a cluster, or to delete its storage in an update. It takes effect without an "
        "apply, and also covers a cluster that has been removed from the configuration.",
        default=None,
    )
    stop_fleet_for_update: bool | None = arg(
        "If an update needs a stopped compute fleet, stop the fleet, update the cluster and start the fleet again. "
        "Stopping the fleet terminates its jobs.",
        default=None,
    )
    plan_check: Literal["warn", "error", "off"] | None = arg(
        "How a plan checks a cluster's new or changed configuration. `off` also skips the check for images.",
        default=None,
    )
    allow_storage_deletion: set[str] | None = arg(
        "The managed storage that updating or replacing a cluster may delete, with its data, as `CLUSTER/STORAGE`. "
        "`CLUSTER/*` allows all of that cluster's storage, even if its configuration cannot be read.",
        default=None,
        validator=each(_STORAGE),
    )
