"""botocore's data files, each read once in a process. Importing this loads a part of botocore."""

import functools
import json
import os
from typing import Any

from resources.clients.aws.lean import lean

with lean():
    from botocore.loaders import JSONFileLoader, Loader
    from botocore.model import ServiceModel


class _PlainJson(JSONFileLoader):
    """botocore makes an OrderedDict of every object, which takes three times as long."""

    def _load_file(self, full_path: str, open_method: Any) -> Any:
        if not os.path.isfile(full_path):
            return None
        with open_method(full_path, "rb") as file:
            return json.loads(file.read())


class Models(Loader):
    """Only those that came with botocore: an older model in ~/.aws/models would lack what the provider sends."""

    def __init__(self) -> None:
        super().__init__(file_loader=_PlainJson())

    @property
    def search_paths(self) -> list[str]:
        return [self.BUILTIN_DATA_PATH]

    def list_available_services(self, type_name: str) -> list[str]:
        """botocore would look into each of 400 folders, twice."""
        return os.listdir(self.BUILTIN_DATA_PATH)

    @functools.cache  # noqa: B019
    def service(self, name: str) -> ServiceModel:
        return ServiceModel(self.load_service_model(name, "service-2"), name)

    def domain_of(self, host: str) -> str | None:
        """The usual domain of the partition that a host is in. None if the host is not AWS's."""
        for partition in self.load_data("partitions")["partitions"]:
            usual, dual_stack = (partition["outputs"][key] for key in ("dnsSuffix", "dualStackDnsSuffix"))
            if host.endswith((f".{usual}", f".{dual_stack}")):
                return str(usual)
        return None


MODELS = Models()
