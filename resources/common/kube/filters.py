"""The `config` blocks of queries for Kubernetes objects."""

from resources.common.filters import NameFilter
from resources.common.kube.names import dns_label, valid_labels
from tfplugin import arg


class LabelFilter(NameFilter):
    """The results leave out what is being deleted, and what a controller owns."""

    labels: dict[str, str] = arg("Only what has all of these labels.", default={}, validator=valid_labels)


class NamespaceFilter(LabelFilter):
    """The results leave out what is being deleted, and what a controller owns."""

    namespace: str | None = arg(
        "Only those in this namespace. Default: every namespace.", default=None, validator=dns_label
    )
