"""Loads botocore's service models, once for each process. Importing this module loads a part of botocore."""

import functools
import os

from resources.clients.aws.import_botocore import without_awscrt

with without_awscrt():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel


class ModelLoader(Loader):
    """Loads only the models that come with botocore. An older one in ~/.aws/models could lack what muster sends."""

    @property
    def search_paths(self) -> list[str]:
        return [self.BUILTIN_DATA_PATH]

    def list_available_services(self, type_name: str) -> list[str]:
        """List the services' folders. botocore's version searches each of the 400, twice."""
        return os.listdir(self.BUILTIN_DATA_PATH)

    @functools.cache  # noqa: B019
    def service(self, name: str) -> ServiceModel:
        return ServiceModel(self.load_service_model(name, "service-2"), name)

    def domain_of(self, host: str) -> str | None:
        """Return the standard DNS suffix of a host's partition, or None if the host is not AWS's."""
        for partition in self.load_data("partitions")["partitions"]:
            usual, dual_stack = (partition["outputs"][key] for key in ("dnsSuffix", "dualStackDnsSuffix"))
            if host.endswith((f".{usual}", f".{dual_stack}")):
                return str(usual)
        return None


MODELS = ModelLoader()
