"""ParallelCluster's operations and answers, whichever transport carries them."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from resources.clients.failures import waiting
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
"""By the name of the CLI's command. Parameters have the API's names."""

_ABSENT = ("does not exist or belongs to", "No image or stack", "Stack for Image", "Unable to find image logs")
_PASSING = (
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
"""How the CLI words a lost connection or a server error, for which the API has a status."""


class BadKeys(ApiError):
    """API Gateway does not accept the keys, whatever they are allowed to do."""


class Refused(ProviderError):
    """The service understood the request, and said no."""

    def __init__(self, answer: Json) -> None:
        self.answer, self.message = answer, str(answer.get("message", "")).removeprefix("Bad Request: ")
        found = [*(answer.get("configurationValidationErrors") or []), *(answer.get("updateValidationErrors") or [])]
        super().__init__(f"ParallelCluster refused: {self.message}", findings(found))


def findings(found: list[Json]) -> str:
    """Validators' and update policies' messages, a line each."""
    lines = []
    for each in found:
        source = each.get("parameter") or f"{each.get('level')} {each.get('type')}"
        messages = [str(each.get("message"))]
        if str(each.get("type")).endswith("SchemaValidator"):  # Python's text of nested pairs, if the YAML parsed
            with contextlib.suppress(SyntaxError, TypeError, ValueError):
                messages = list(_by_path(dict(ast.literal_eval(messages[0]))))
        lines += [f"- {source}: {message}" for message in messages]
    if any("Not a valid string" in line for line in lines):
        lines.append("A bare number, yes or no is not text: put it in quotes.")
    return "\n".join(dict.fromkeys(lines))


def _by_path(complaints: Any, path: str = "") -> Iterator[str]:
    if isinstance(complaints, dict):
        for key, inner in complaints.items():
            step = f"[{key}]" if isinstance(key, int) else "" if key == "_schema" else f".{key}"
            yield from _by_path(inner, path + step)
    elif isinstance(complaints, list):
        for inner in complaints:
            yield from _by_path(inner, path)
    else:
        yield f"{path.removeprefix('.')}: {complaints}".removeprefix(": ")


def interpret(answer: Json, status: int | None, wait: str | None = None) -> Json:
    """A failure's body as an exception, or as the result if it is a passing dry run. The CLI has no status.

    A wrong path or stage gives 404 too. Only the service's own words may take an object out of the state.
    """
    message = str(answer.get("message") or answer.get("Message") or "")
    if message.startswith("Request would have succeeded"):
        return answer
    if status in (404, None) and any(words in message for words in _ABSENT):
        raise NotFoundError(message)
    if status == 429 or (status is None and "Rate exceeded" in message):
        raise waiting(ThrottlingError(f"ParallelCluster is throttling requests: {message}"), wait)
    if status in (401, 403):
        raise _denial(status, message)
    if status == 404:
        raise ApiError(
            f"The ParallelCluster API has no such address (404): {message}", "Check the provider's endpoint."
        )
    if status is not None and status >= 500:
        raise waiting(OutcomeUnknownError(f"The ParallelCluster API failed ({status}): {message}", status=status), wait)
    if status is None and any(words in message for words in _PASSING):
        raise OutcomeUnknownError(f"pcluster got no answer from AWS: {message}")
    raise Refused(answer | {"message": message})


def _denial(status: int, message: str) -> ApiError:
    """API Gateway has one status for a wrong address, a wrong signature and a missing permission."""
    said = message.partition("\n")[0].strip()
    summary = f"The ParallelCluster API denied access ({status}): {said}"
    if said in ("Forbidden", "Missing Authentication Token"):
        hint = (
            "API Gateway says this of an address that it does not serve. Check the provider's endpoint: it ends "
            "with the stage, as in https://ID.execute-api.REGION.amazonaws.com/prod. A private API or a firewall "
            "also says it to callers from outside."
        )
    elif "valid region" in said:
        hint = "The request was signed for another region than the API's. Set the provider's region to the API's."
    elif said.startswith(("Signature expired", "Signature not yet current")):
        hint = "Correct this machine's clock."
    elif "security token" in said or "signature we calculated" in said:
        return BadKeys(summary, "Check that the credentials are current and whole.")
    else:
        hint = "An API stack admits only its own user role by default: set the provider's use_user_role or role_arn."
    return ApiError(summary, hint)
