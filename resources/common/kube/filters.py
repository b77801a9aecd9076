"""Filters by label and by namespace, for the `config` block of a query for Kubernetes objects."""

from resources.common.filters import NameFilter
from resources.common.kube.names import dns_label, valid_labels
from tfplugin import arg


class LabelFilter(NameFilter):
    """The results leave out objects that are being deleted, and those that a controller owns."""

    labels: dict[str, str] = arg("List only objects with all of these labels.", default={}, validator=valid_labels)


class NamespaceFilter(LabelFilter):
    """The results leave out objects that are being deleted, and those that a controller owns."""

    namespace: str | None = arg(
        "List only this namespace. Default: every namespace.", default=None, validator=dns_label
    )
