"""Lists ParallelCluster's operations, and turns its failures into exceptions, for both transports."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from resources.clients.failures import with_retry_after
from tfplugin import ApiError, NotFoundError, OutcomeUnknownError, ProviderError, ThrottlingError

Json = dict[str, Any]


class Route(NamedTuple):
    method: str
    path: str
    body: tuple[str, ...] = ()


def writes(operation: str, parameters: Json) -> bool:
    return ROUTES[operation].method != "GET" and not parameters.get("dryrun")


ROUTES = {
    "create-cluster": Route("POST", "/clusters", ("clusterName", "clusterConfiguration")),
    "update-cluster": Route("PUT", "/clusters/{clusterName}", ("clusterConfiguration",)),
    "describe-cluster": Route("GET", "/clusters/{clusterName}"),
    "delete-cluster": Route("DELETE", "/clusters/{clusterName}"),
    "list-clusters": Route("GET", "/clusters"),
    "describe-compute-fleet": Route("GET", "/clusters/{clusterName}/computefleet"),
    "update-compute-fleet": Route("PATCH", "/clusters/{clusterName}/computefleet", ("status",)),
    "list-cluster-log-streams": Route("GET", "/clusters/{clusterName}/logstreams"),
    "get-cluster-stack-events": Route("GET", "/clusters/{clusterName}/stackevents"),
    "build-image": Route("POST", "/images/custom", ("imageId", "imageConfiguration")),
    "describe-image": Route("GET", "/images/custom/{imageId}"),
    "delete-image": Route("DELETE", "/images/custom/{imageId}"),
    "list-images": Route("GET", "/images/custom"),
    "list-image-log-streams": Route("GET", "/images/custom/{imageId}/logstreams"),
    "get-image-stack-events": Route("GET", "/images/custom/{imageId}/stackevents"),
    "list-official-images": Route("GET", "/images/official"),
}
"""The HTTP route of each `pcluster` command. Parameters have the API's names."""

_NOT_FOUND_MESSAGES = (
    "does not exist or belongs to",
    "No image or stack",
    "Stack for Image",
    "Unable to find image logs",
)
_TRANSIENT_MESSAGES = (
    "Could not connect to the endpoint",
    "Connect timeout",
    "Read timeout",
    "Connection was closed",
    "Service Unavailable",
    "Internal Failure",
    "InternalFailure",
    "InternalError",
    "internal error",
    "Internal Server Error",
    "Bad Gateway",
)
"""How `pcluster` reports a lost connection or a server error. Unlike the API, it has no HTTP status."""


class InvalidCredentialsError(ApiError):
    """API Gateway rejected the credentials themselves, regardless of their permissions."""


class RefusedError(ProviderError):
    """ParallelCluster understood the request and rejected it."""

    def __init__(self, response: Json) -> None:
        self.response, self.message = response, str(response.get("message", "")).removeprefix("Bad Request: ")
        invalid = response.get("configurationValidationErrors") or []
        detail = format_findings([*invalid, *(response.get("updateValidationErrors") or [])])
        code = "invalid_configuration" if invalid else "request_refused"
        super().__init__(f"ParallelCluster refused: {self.message}", detail, code=code)


def format_findings(found: list[Json]) -> str:
    """Format the messages of validators and update policies, one on each line."""
    lines = []
    for each in found:
        source = each.get("parameter") or f"{each.get('level')} {each.get('type')}"
        messages = [str(each.get("message"))]
        if str(each.get("type")).endswith("SchemaValidator"):  # the repr of nested pairs, if the YAML parsed
            with contextlib.suppress(SyntaxError, TypeError, ValueError):
                messages = list(_flatten_errors(dict(ast.literal_eval(messages[0]))))
        lines += [f"- {source}: {message}" for message in messages]
    if any("Not a valid string" in line for line in lines):
        lines.append("A bare number, yes or no is not text: put it in quotes.")
    return "\n".join(dict.fromkeys(lines))


def _flatten_errors(errors: Any, path: str = "") -> Iterator[str]:
    if isinstance(errors, dict):
        for key, inner in errors.items():
            step = f"[{key}]" if isinstance(key, int) else "" if key == "_schema" else f".{key}"
            yield from _flatten_errors(inner, path + step)
    elif isinstance(errors, list):
        for inner in errors:
            yield from _flatten_errors(inner, path)
    else:
        yield f"{path.removeprefix('.')}: {errors}".removeprefix(": ")


def interpret(response: Json, status: int | None, retry_after: str | None = None) -> Json:
    """Raise the exception for a failed response, or return it if it is a successful dry run, which is an HTTP error.

    `status` is None for `pcluster`. A wrong path or stage also gives a 404, so only ParallelCluster's own message
    counts as NotFound and can remove an object from the state.
    """
    message = str(response.get("message") or response.get("Message") or "")
    if message.startswith("Request would have succeeded"):
        return response
    if status in (404, None) and any(words in message for words in _NOT_FOUND_MESSAGES):
        raise NotFoundError(message)
    if status == 429 or (status is None and "Rate exceeded" in message):
        raise with_retry_after(ThrottlingError(f"ParallelCluster is throttling requests: {message}"), retry_after)
    if status in (401, 403):
        raise _access_error(status, message)
    if status == 404:
        raise ApiError(
            f"The ParallelCluster API has no such address (404): {message}",
            "Check the provider's endpoint.",
            code="wrong_endpoint",
        )
    if status is not None and status >= 500:
        raise with_retry_after(
            OutcomeUnknownError(f"The ParallelCluster API failed ({status}): {message}", status=status), retry_after
        )
    if status is None and any(words in message for words in _TRANSIENT_MESSAGES):
        raise OutcomeUnknownError(f"pcluster got no response from AWS: {message}")
    raise RefusedError(response | {"message": message})


def _access_error(status: int, message: str) -> ApiError:
    """Explain a 401 or 403. API Gateway uses them alike for a wrong address, a wrong signature and a missing
    permission.
    """
    reason = message.partition("\n")[0].strip()
    summary = f"The ParallelCluster API denied access ({status}): {reason}"
    if reason in ("Forbidden", "Missing Authentication Token"):
        hint = (
            "API Gateway responds this way to an unknown address. Check that the provider's endpoint ends with the "
            "stage, as in https://ID.execute-api.REGION.amazonaws.com/prod. A private API or a firewall gives the "
            "same response to callers from outside."
        )
        return ApiError(summary, hint, code="wrong_endpoint")
    if "valid region" in reason:
        hint = "The request was signed for a region other than the API's. Set the provider's region to the API's."
        return ApiError(summary, hint, code="wrong_api_region")
    if reason.startswith(("Signature expired", "Signature not yet current")):
        return ApiError(summary, "Correct this machine's clock.", code="clock_skew")
    if "security token" in reason or "signature we calculated" in reason:
        return InvalidCredentialsError(
            summary, "Check that the credentials are complete and have not expired.", code="invalid_credentials"
        )
    hint = "An API stack admits only its own user role by default: set the provider's use_user_role or role_arn."
    return ApiError(summary, hint, code="api_access_denied")
