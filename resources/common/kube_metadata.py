"""What every type of Kubernetes object has."""

from typing import TypeVar

from resources.clients import Clients
from resources.clients.kube import Cluster, Kube
from resources.common.kube_names import dns_label, valid_annotations, valid_labels
from tfplugin import Context, Model, Operation, Place, Resource, arg, output


class Labelled(Model):
    labels: dict[str, str] | None = arg("The object's labels.", default=None, check=valid_labels)
    annotations: dict[str, str] | None = arg("The object's annotations.", default=None, check=valid_annotations)
    uid: str | None = output("The identifier that the cluster gave the object.", stable=True)
    kubernetes_cluster: str | None = output(
        "The cluster's address and other marks, by which the provider notices credentials for another cluster.",
        stable=True,
    )


class Namespaced(Labelled):
    namespace: str = arg("The namespace, which must exist.", default="default", replace=True, check=dns_label)


N = TypeVar("N", bound=Labelled)


class InCluster(Resource[N, Clients]):
    def kube(self, ctx: Operation, *, courtesy: bool = False) -> Kube:
        return Kube(self.api.get(Cluster), ctx, courtesy=courtesy)

    def home(self, state: N) -> Place:
        return Place("Kubernetes cluster", state.kubernetes_cluster)

    def here(self, ctx: Context[N], state: N) -> str:
        return self.kube(ctx).compared(state.kubernetes_cluster or "")
