"""Finds the ParallelCluster API, and the role to call it as."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from resources.clients.aws import Aws, Service
from resources.clients.aws.roles import Role
from resources.settings import Settings
from tfplugin import ApiError, Operation, ProviderError

URL_OUTPUT, ROLE_OUTPUT = "ParallelClusterApiInvokeUrl", "ParallelClusterApiUserRole"
_NOT_FOUND_HINT = (
    "Set the provider's region and its endpoint, api_stack_name or api_name. With no API, set pcluster_cli."
)
CHOOSE_ONE = "They may be of different versions. Choose one with the provider's api_stack_name or endpoint."


class Target(NamedTuple):
    """A ParallelCluster API: its URL, the role to call it as, and what is known of its CloudFormation stack."""

    url: str
    role: Role | None
    stack: str | None = None
    """The API's own stack, if it was read."""
    parameters: Mapping[str, str] = {}
    """The parameters of that stack."""
    ambiguity: str | None = None
    """A description of the conflict, if several APIs have the name by which this one was found."""

    @property
    def region(self) -> str | None:
        """The region in an API Gateway URL. Requests must be signed for that region."""
        found = re.search(r"\.execute-api\.([a-z]+(-[a-z]+)+-\d+)\.", urlsplit(self.url).hostname or "")
        return found[1] if found else None


def discover(settings: Settings, aws: Aws, ctx: Operation) -> Target:
    url, name = (settings.endpoint or "").strip().rstrip("/"), settings.api_name or "ParallelCluster"
    if not settings.use_user_role and (url or not settings.api_stack_name):
        return (
            Target(url, aws.role)
            if url
            else _find_by_name(Service(aws, ctx, "apigateway", assume=False), name, aws.role)
        )
    stack = settings.api_stack_name or name
    outputs, parameters = _read_stack(Service(aws, ctx, "cloudformation", assume=False), stack)
    for key in [*([] if url else [URL_OUTPUT]), *([ROLE_OUTPUT] if settings.use_user_role else [])]:
        if key not in outputs:
            raise ProviderError(
                f"The stack {stack} has no output {key}.",
                "Set api_stack_name to the API's stack.",
                code="api_stack_output_missing",
            )
    role = aws.identity(outputs[ROLE_OUTPUT]) if settings.use_user_role else aws.role
    return Target(url or outputs[URL_OUTPUT].rstrip("/"), role, stack, parameters)


def _read_stack(stacks: Service, stack: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the stack's outputs and parameters."""
    try:
        found = stacks.call("describe_stacks", StackName=stack)["Stacks"][0]
    except ApiError as error:
        if error.api_code == "ValidationError":
            raise ProviderError(
                f"There is no ParallelCluster API stack {stack} in {stacks.region}.",
                _NOT_FOUND_HINT,
                code="api_not_found",
            ) from error
        raise
    return (
        {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", [])},
        {each["ParameterKey"]: each.get("ParameterValue", "") for each in found.get("Parameters", [])},
    )


def _find_by_name(gateway: Service, name: str, role: Role | None) -> Target:
    apis = [each["id"] for each in gateway.pages("get_rest_apis", "items") if each.get("name") == name]
    if not apis:
        raise ProviderError(f"There is no API named {name} in {gateway.region}.", _NOT_FOUND_HINT, code="api_not_found")
    ambiguity = None
    if len(apis) > 1:
        ambiguity = f"{len(apis)} APIs in {gateway.region} are named {name}: {', '.join(apis)}."
        gateway.ctx.warn(f"{ambiguity} The first is used, and nothing is created.", CHOOSE_ONE, code="ambiguous_api")
    return Target(invoke_url(gateway.meta.endpoint_url, apis[0], gateway.region), role, ambiguity=ambiguity)


def invoke_url(gateway_url: str, api: str, region: str) -> str:
    """Return the API's URL. If AWS_ENDPOINT_URL points at an emulator, the API is under that address too."""
    from resources.clients.aws.models import MODELS

    if domain := MODELS.domain_of(urlsplit(gateway_url).hostname or ""):
        return f"https://{api}.execute-api.{region}.{domain}/prod"
    return f"{gateway_url.rstrip('/')}/_aws/execute-api/{api}/prod"
