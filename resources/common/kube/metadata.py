"""The metadata attributes of all Kubernetes resources, and the base class that connects to the cluster."""

from typing import TypeVar

from resources.clients import Clients
from resources.clients.kube import Cluster, Kube
from resources.common.kube.names import dns_label, valid_annotations, valid_labels
from tfplugin import Context, Model, Operation, Resource, Scope, arg, output


class LabelledModel(Model):
    labels: dict[str, str] | None = arg("The object's labels.", default=None, validator=valid_labels)
    annotations: dict[str, str] | None = arg("The object's annotations.", default=None, validator=valid_annotations)
    uid: str | None = output("The identifier that the cluster gave the object.", use_state_for_unknown=True)
    kubernetes_cluster: str | None = output(
        "The cluster's address and identity. The provider uses it to notice credentials for another cluster.",
        use_state_for_unknown=True,
    )


class NamespacedModel(LabelledModel):
    namespace: str = arg(
        "The namespace, which must exist.", default="default", requires_replace=True, validator=dns_label
    )


N = TypeVar("N", bound=LabelledModel)


class KubernetesResource(Resource[N, Clients]):
    def kube(self, ctx: Operation, *, best_effort: bool = False) -> Kube:
        return Kube(self.api.get(Cluster), ctx, best_effort=best_effort)

    def stored_scope(self, state: N) -> Scope:
        return Scope("Kubernetes cluster", state.kubernetes_cluster)

    def current_scope(self, ctx: Context[N], state: N) -> str:
        return self.kube(ctx).current_identity(state.kubernetes_cluster or "")
