"""botocore's service models. Loading one needs no credentials and contacts nothing, but costs a fifth of a second."""

import functools
import threading
from typing import Any

_LOCK = threading.Lock()


def api_shape(service: str, name: str) -> Any:
    """A shape of a service's model: `api_shape("batch", "ContainerProperties")`."""
    with _LOCK:
        return _model(service).shape_for(name)


@functools.cache
def _model(service: str) -> Any:
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    return ServiceModel(Loader().load_service_model(service, "service-2"), service)
