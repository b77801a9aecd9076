"""Finding the ParallelCluster API, and the role to call it as."""

from typing import NamedTuple
from urllib.parse import urlsplit

from resources.clients.aws import Aws, Service
from resources.settings import Settings
from tfplugin import CallError, Operation, Problem

URL_OUTPUT, ROLE_OUTPUT = "ParallelClusterApiInvokeUrl", "ParallelClusterApiUserRole"
_CURE = "Set the provider's region and its endpoint, api_stack_name or api_name. With no API, set pcluster_cli."


class Target(NamedTuple):
    url: str
    role: str | None


def discover(settings: Settings, aws: Aws, ctx: Operation) -> Target:
    url, role, name = (settings.endpoint or "").strip(), aws.role, settings.api_name or "ParallelCluster"
    if settings.use_user_role or (settings.api_stack_name and not url):
        stack = settings.api_stack_name or name
        outputs = _outputs(Service(aws, ctx, "cloudformation", assume=False), stack)
        for key in [*([] if url else [URL_OUTPUT]), *([ROLE_OUTPUT] if settings.use_user_role else [])]:
            if key not in outputs:
                raise Problem(f"The stack {stack} has no output {key}.", "Set api_stack_name to the API's stack.")
        url = url or outputs[URL_OUTPUT]
        role = outputs[ROLE_OUTPUT] if settings.use_user_role else role
    return Target((url or _by_name(Service(aws, ctx, "apigateway", assume=False), name)).rstrip("/"), role)


def _outputs(stacks: Service, stack: str) -> dict[str, str]:
    try:
        found = stacks.call("describe_stacks", StackName=stack)["Stacks"][0]
    except CallError as error:
        if error.code == "ValidationError":
            raise Problem(f"There is no ParallelCluster API stack {stack} in {stacks.region}.", _CURE) from error
        raise
    return {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", [])}


def _by_name(gateway: Service, name: str) -> str:
    api = next((each["id"] for each in gateway.pages("get_rest_apis", "items") if each.get("name") == name), None)
    if api is None:
        raise Problem(f"There is no API named {name} in {gateway.region}.", _CURE)
    return invoke_url(gateway.meta.endpoint_url, api, gateway.region)


def invoke_url(gateway_url: str, api: str, region: str) -> str:
    """Where AWS_ENDPOINT_URL points at an emulator, the API is under that address too."""
    if not (urlsplit(gateway_url).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws")):
        return f"{gateway_url.rstrip('/')}/_aws/execute-api/{api}/prod"
    return f"https://{api}.execute-api.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}/prod"
