"""botocore's service models. Loading one needs no credentials and contacts nothing, but costs a tenth of a second."""

import threading
from typing import Any

_LOCK = threading.Lock()


def api_shape(service: str, name: str) -> Any:
    """A shape of a service's model: `api_shape("batch", "ContainerProperties")`."""
    from resources.clients.aws.models import MODELS

    with _LOCK:
        return MODELS.service(service).shape_for(name)
