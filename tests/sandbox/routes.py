"""Which operation of an AWS REST service a request is for, by botocore's model."""

import functools
import re

import botocore.session


@functools.cache
def model_of(service):
    return botocore.session.Session().get_service_model(service)


def find(service, request):
    """The operation, and the match that holds its path's parameters. None if there is none."""
    for operation, pattern in _routes(service):
        if operation.http["method"] == request.method and (found := re.fullmatch(pattern, request.path)):
            return operation, found
    return None


@functools.cache
def _routes(service):
    model = model_of(service)
    return [_route(model.operation_model(name)) for name in model.operation_names]


def _route(operation):
    return operation, re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", operation.http["requestUri"].partition("?")[0])
