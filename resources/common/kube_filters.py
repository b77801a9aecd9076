"""The `config` blocks of queries for Kubernetes objects."""

from resources.common.filters import ByName
from resources.common.kube_names import dns_label, valid_labels
from tfplugin import arg


class ByLabels(ByName):
    """The results leave out what is being deleted, and what a controller owns."""

    labels: dict[str, str] = arg("Only what has all of these labels.", default={}, check=valid_labels)


class ByNamespace(ByLabels):
    """The results leave out what is being deleted, and what a controller owns."""

    namespace: str | None = arg(
        "Only those in this namespace. Default: every namespace.", default=None, check=dns_label
    )
