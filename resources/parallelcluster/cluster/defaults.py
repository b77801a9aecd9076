"""Applies the provider's `cluster_defaults` to a cluster.

The state has only the resource's own arguments, so a change to the provider block takes effect without a planned
change.
"""

from resources.parallelcluster.cluster.model import ClusterModel
from resources.settings import Settings
from tfplugin import Plan, UnknownValueError, clone, known, make_unknown

ARGUMENTS = ("deletion_protection", "stop_fleet_for_update", "plan_check", "allow_storage_deletion")
DEFAULTS_BLOCK = "the provider's cluster_defaults block"


def resolve(settings: Settings, cluster: ClusterModel, config: ClusterModel, name: str | None) -> ClusterModel:
    """Return a copy of `cluster` with a default for each argument that `config` leaves unset. Unknowns stay unknown.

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


def is_protected(settings: Settings, stored: ClusterModel) -> bool:
    """Return whether the cluster is protected. This uses only the state, because a destroy has no configuration."""
    return stored.deletion_protection or (not stored.overrides_default_protection and _protects(settings))


def plan_override(settings: Settings, plan: Plan[ClusterModel]) -> None:
    """Record an explicit `deletion_protection = false`, which the state cannot otherwise tell from an unset one.

    A stored cluster gets the record only once it matters, so that it plans no change before.
    """
    try:
        configured = plan.config.deletion_protection
        if plan.old is None or configured is None:
            plan.new.overrides_default_protection = True if configured is False else None
        elif configured is False and plan.old.overrides_default_protection is None and _protects(settings):
            make_unknown(plan.new, "overrides_default_protection")  # see `record_override`
    except UnknownValueError:
        make_unknown(plan.new, "overrides_default_protection")


def record_override(new: ClusterModel, config: ClusterModel) -> None:
    """Decide the override in the apply.

    Under ignore_changes, a plan sees the stored `false` as if it were configured.
    """
    if not known(new, "overrides_default_protection"):
        new.overrides_default_protection = config.deletion_protection is False


def _protects(settings: Settings) -> bool:
    return bool(settings.cluster_defaults and settings.cluster_defaults.deletion_protection)
