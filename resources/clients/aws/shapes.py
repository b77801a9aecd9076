"""Looks up shapes in botocore's service models. Loading a model sends no request, but takes a tenth of a second."""

import threading
from typing import Any

_LOCK = threading.Lock()


def api_shape(service: str, name: str) -> Any:
    """Return a shape of a service's model, such as `api_shape("batch", "ContainerProperties")`."""
    from resources.clients.aws.models import MODELS

    with _LOCK:
        return MODELS.service(service).shape_for(name)
