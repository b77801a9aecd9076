"""Applying the provider's `cluster_defaults` to a cluster.

The state holds only the resource's own arguments, so a change of the provider block plans nothing and holds at once.
"""

from resources.parallelcluster.cluster_model import Cluster
from resources.settings import Settings
from tfplugin import Plan, UnknownValueError, clone, known, make_unknown

ARGUMENTS = ("deletion_protection", "stop_fleet_for_update", "plan_check", "allow_storage_deletion")
BLOCK = "the provider's cluster_defaults block"


def resolve(settings: Settings, cluster: Cluster, config: Cluster, name: str | None) -> Cluster:
    """A copy of `cluster`, with a default for each argument that `config` leaves unset. An unknown one stays so.

    `name` is that of the existing cluster, whose storage is at stake.
    """
    resolved = clone(cluster)
    for argument in ARGUMENTS:
        if known(config, argument) and getattr(config, argument) is None:
            try:
                if argument == "allow_storage_deletion":
                    resolved.allow_storage_deletion = allowed_storage(settings, name)
                elif (value := getattr(settings.cluster_defaults, argument, None)) is not None:
                    setattr(resolved, argument, value)
            except UnknownValueError:
                make_unknown(resolved, argument)
    return resolved


def allowed_storage(settings: Settings, name: str | None) -> set[str]:
    entries = (settings.cluster_defaults and settings.cluster_defaults.allow_storage_deletion) or ()
    return {storage for cluster, _, storage in (each.partition("/") for each in entries) if cluster == name}


def is_protected(settings: Settings, stored: Cluster) -> bool:
    """By the state alone, as a destroy has no configuration."""
    return stored.deletion_protection or (not stored.overrides_default_protection and _protects(settings))


def plan_override(settings: Settings, plan: Plan[Cluster]) -> None:
    """Record an explicit `deletion_protection = false`, which the state cannot otherwise tell from an unset one.

    A stored cluster gets the record only once it matters, so that it plans no change before.
    """
    try:
        own = plan.config.deletion_protection
        if plan.old is None or own is None:
            plan.new.overrides_default_protection = True if own is False else None
        elif own is False and plan.old.overrides_default_protection is None and _protects(settings):
            make_unknown(plan.new, "overrides_default_protection")  # see `record_override`
    except UnknownValueError:
        make_unknown(plan.new, "overrides_default_protection")


def record_override(new: Cluster, config: Cluster) -> None:
    """Under ignore_changes a plan is shown the stored `false` as if it were written. Only the apply sees the truth."""
    if not known(new, "overrides_default_protection"):
        new.overrides_default_protection = config.deletion_protection is False


def _protects(settings: Settings) -> bool:
    return bool(settings.cluster_defaults and settings.cluster_defaults.deletion_protection)
