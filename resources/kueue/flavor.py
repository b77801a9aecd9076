"""The muster_kueue_resource_flavor resource: a kind of node for which a cluster queue has quota."""

from typing import Literal

from resources.clients.kube import CLUSTER_QUEUE, RESOURCE_FLAVOR, Object
from resources.common.kube.names import dns_subdomain, label_value, qualified_name, valid_labels
from resources.common.kube.objects import ClusterObjectModel, ClusterObjectResource
from resources.kueue.base import IN_USE, SpecResource
from tfplugin import Context, Model, Plan, ProviderError, arg, clone, config_validator, differs, distinct, length

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
MAX_EACH = 8
_HAS_A_TOPOLOGY = "if the flavor already has a `topology_name`"
_FIXED_BY_A_TOPOLOGY = ("topology_name", "node_labels", "tolerations")
"""Fields that are immutable once a flavor has a topology. In Kueue 0.15 so is `node_taints`; the dry run says so."""
_REMOVE_FIRST = "Remove it from the queue first, in a separate apply."


class Taint(Model):
    key: str = arg("The taint's key.", validator=qualified_name)
    value: str | None = arg("Its value.", default=None, validator=label_value)
    effect: Effect = arg("Its effect.")


class Toleration(Model):
    key: str | None = arg("The taint's key. With `Exists`, null is every key.", default=None, validator=qualified_name)
    operator: Literal["Equal", "Exists"] = arg(
        "How the taint's value is compared. `Exists` matches any value.", default="Equal"
    )
    value: str | None = arg("The taint's value.", default=None, validator=label_value)
    effect: Effect | None = arg("The taint's effect. Null is every effect.", default=None)
    toleration_seconds: int | None = arg("For `NoExecute`: how long the Pod stays on the node.", default=None)

    @config_validator
    def is_coherent(self) -> None:
        if not self.key and self.operator != "Exists":
            raise ProviderError(
                "It is missing.", 'Set it, or set operator = "Exists".', code="missing_argument", at="key"
            )
        if self.value and self.operator == "Exists":
            raise ProviderError("The operator Exists takes no value.", "Remove it.", code="not_applicable", at="value")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            summary, hint = "It is only for the effect NoExecute.", "Remove it, or set that effect."
            raise ProviderError(summary, hint, code="not_applicable", at="toleration_seconds")


def _labels(labels: dict[str, str]) -> None:
    length(0, MAX_EACH)(labels)
    valid_labels(labels)


def _taints(taints: list[Taint]) -> None:
    length(0, MAX_EACH)(taints)
    distinct((f"{each.key}:{each.effect}" for each in taints), "taint")


class Flavor(ClusterObjectModel):
    """A kind of node, such as those with one type of GPU. A flavor with only a name matches any node."""

    node_labels: dict[str, str] | None = arg(
        "Up to 8 labels of its nodes. Kueue adds them to the node selector of what it admits.",
        default=None,
        validator=_labels,
        replace_doc=_HAS_A_TOPOLOGY,
    )
    node_taints: list[Taint] | None = arg(
        "Up to 8 taints of its nodes, which a Workload must tolerate to get it.", default=None, validator=_taints
    )
    tolerations: list[Toleration] | None = arg(
        "Up to 8 tolerations that Kueue adds to what it admits.",
        default=None,
        validator=length(0, MAX_EACH),
        replace_doc=_HAS_A_TOPOLOGY,
    )
    topology_name: str | None = arg(
        "A Topology, for topology-aware scheduling.", default=None, validator=dns_subdomain, replace_doc=_HAS_A_TOPOLOGY
    )

    @config_validator
    def a_topology_has_nodes(self) -> None:
        if self.topology_name and not self.node_labels:
            summary = "A flavor with a topology needs a label."
            raise ProviderError(summary, "Give at least one.", code="missing_argument", at="node_labels")


class FlavorResource(ClusterObjectResource[Flavor], SpecResource[Flavor]):
    kind = RESOURCE_FLAVOR

    def modify_plan(self, ctx: Context[Flavor], plan: Plan[Flavor]) -> None:
        for name in _FIXED_BY_A_TOPOLOGY if plan.old and plan.old.topology_name else ():
            plan.requires_replace(name)
        super().modify_plan(ctx, plan)

    def merge(self, live: Object, model: Flavor) -> Object:
        """Send unchanged tolerations back exactly as they are: they may be immutable, and lack the default operator."""
        self.flatten(current := clone(model), live)
        merged = super().merge(live, model)
        if model.tolerations and not differs(current, model, "tolerations"):
            merged["spec"]["tolerations"] = live["spec"]["tolerations"]
        return merged

    def validate_destroy(self, ctx: Context[Flavor], old: Flavor) -> None:
        if users := self._users(ctx, old.name):
            condition = "The" if ctx.replacing else "Unless this plan also destroys those queues, the"
            ctx.warn(
                f"The flavor {old.name} cannot be deleted while these cluster queues use it: {users}.",
                f"{condition} delete will time out. {_REMOVE_FIRST}",
                code="in_use",
            )

    def explain_finalizers(self, ctx: Context[Flavor], live: Object) -> str:
        if IN_USE not in live["metadata"].get("finalizers", ()):
            return super().explain_finalizers(ctx, live)
        if users := self._users(ctx, live["metadata"]["name"]):
            return f"Kueue keeps it while these cluster queues use it: {users}. {_REMOVE_FIRST}"
        return f"Kueue keeps it, by the finalizer {IN_USE}, while a cluster queue names it. Check that Kueue runs."

    def _users(self, ctx: Context[Flavor], name: str) -> str:
        return ", ".join(
            queue["metadata"]["name"]
            for queue in self.list_all(ctx, CLUSTER_QUEUE)
            for group in (queue.get("spec") or {}).get("resourceGroups") or ()
            if any(flavor["name"] == name for flavor in group["flavors"])
        )
