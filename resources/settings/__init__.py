"""The models of the provider blocks, one for each of the three provider names."""

from resources.settings.aws import DefaultTags, IgnoreTags, ParallelClusterSettings
from resources.settings.kubernetes import KubernetesSettings
from tfplugin import Model, block


class NoSettings(Model):
    """The provider block takes no arguments: each cloud's credentials come from the environment."""


class Settings(ParallelClusterSettings):
    """Every argument is optional, and an empty string counts as unset.

    An empty block works from the standard AWS environment (`AWS_ENDPOINT_URL` included) and the
    usual kubeconfig. Nothing is contacted until a resource needs it.
    """

    default_tags: DefaultTags | None = block(
        "Tags to add to every Batch and EMR object, and to every new machine and runner."
    )
    ignore_tags: IgnoreTags | None = block("Tags of Batch and EMR objects that are never read, changed or removed.")
    kubernetes: KubernetesSettings | None = block("How to reach the Kubernetes cluster.")
