"""An API server's failures as the framework's."""

import json

from resources.clients.failures import kind_of, waiting
from resources.clients.kube.kinds import Kind, Object
from tfplugin import ApiError, NotFoundError, mask

NOT_A_SERVER = "Check that the address is a Kubernetes API server."


class KubeNotFound(ApiError, NotFoundError):
    """The server knows the kind, and has no such object."""


class NoSuchKind(ApiError):
    """Nothing is served at this kind's address, as when its CRD is missing."""


class Conflict(ApiError):
    """The name is taken (`code` is AlreadyExists), or the object has changed since it was read."""


def document(data: bytes) -> Object | None:
    try:
        found = json.loads(data)
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def is_of_the_api(answer: Object | None) -> bool:
    """An object with a uid need not name its kind, as for client-go's typed clients."""
    metadata = (answer or {}).get("metadata")
    return "kind" in (answer or ()) or (isinstance(metadata, dict) and "uid" in metadata)


def failure(
    operation: str,
    kind: Kind | None,
    name: str | None,
    status: int,
    data: bytes,
    wait: str | None,
    stranger: tuple[str, str],
) -> ApiError:
    """`stranger` is the cause and the cure if the server does not know who calls."""
    answer = document(data) or {}
    text = mask(data.decode(errors="replace"))[:300].strip()  # a secret that is cut would no longer be masked
    message, reason = str(answer.get("message") or f"HTTP {status} {text}")[:3000], str(answer.get("reason", ""))
    raised, hint = kind_of(status), ""
    if status == 404:
        missing = (answer.get("details") or {}).get("name")
        if name and missing == name:
            raised = KubeNotFound
        elif missing and not name:
            hint = "Create the namespace first."
        elif kind and "." in kind.api_version and (answer.get("kind") == "Status" or text == "404 page not found"):
            raised, message = NoSuchKind, f"the cluster does not serve {kind.name} in {kind.api_version}."
            hint = f"Install the CustomResourceDefinition {kind.plural}.{kind.api_version.partition('/')[0]}."
        else:
            hint = NOT_A_SERVER
    elif status == 401 or (status == 403 and 'User "system:anonymous"' in message):
        message, hint = f"{message}. {stranger[0]}", stranger[1]
    elif status == 409:
        raised = Conflict
    elif status in (400, 422) and "of type string" in message:
        hint = "A bare number, yes or no is not text: put it in quotes."
    return waiting(
        raised(f"{operation} failed: {message}", hint, api_code=reason, api_message=message, status=status), wait
    )
