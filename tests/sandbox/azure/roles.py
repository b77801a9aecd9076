"""Azure's role assignments and managed identities."""

import re
import uuid

from tests.sandbox.azure.types import VERSIONS, check_body
from tests.sandbox.fakecloud import Refusal
from tests.sandbox.web import Response, reply

CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"
_PATH = re.compile(
    r"(?P<scope>.*)/providers/(?P<space>Microsoft\.(?:Authorization|ManagedIdentity))/(?P<kind>\w+)(?:/(?P<name>[^/]+))?"
)


def principal_of(identity):
    """For the path of a user's identity, or the id of a VM that has one of its own."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, identity))


class Roles:
    """`assigned` maps an assignment's path to its principal. Each is of the role Contributor.

    What the cloud's `permissions` give an identity shows as one more role of it, on the subscription.
    """

    def __init__(self, cloud):
        self._cloud, self.assigned = cloud, {}

    def cover(self, identity, path):
        scopes = [
            _PATH.fullmatch(key)["scope"] for key, each in self.assigned.items() if each == principal_of(identity)
        ]
        return any(f"{path}/".startswith(f"{scope}/") for scope in scopes)

    def drop(self, path):
        self.assigned = {key: each for key, each in self.assigned.items() if not key.startswith(f"{path}/")}

    def way(self, request, principal):
        """What answers the request, if it is one for these."""
        if not (found := _PATH.fullmatch(request.path)):
            return None
        verb = {"GET": "read", "PUT": "write", "DELETE": "delete"}[request.method]

        def answer():
            if request.query.get("api-version") != [VERSIONS[found["space"]]]:
                raise Refusal(400, "InvalidApiVersionParameter", f"The sandbox serves {VERSIONS[found['space']]}.")
            needed = [f"{found['space']}/{found['kind']}/{verb}"]
            if lacking := self._cloud.lacks(principal, needed):
                raise Refusal(403, "AuthorizationFailed", f"The client may not perform action '{lacking}'.")
            return getattr(self, f"_{verb}_{found['kind'].lower()}")(request, found, principal)

        return lambda: self._cloud.perform(f"{found['kind']}/{verb}", answer)

    def _read_permissions(self, request, found, principal):
        actions = sorted(self._cloud.permissions.get(principal, "*"))
        return reply(200, {"value": [{"actions": actions, "notActions": []}]})

    def _read_userassignedidentities(self, request, found, principal):
        return reply(200, {"id": request.path, "properties": {"principalId": principal_of(request.path)}})

    def _read_roleassignments(self, request, found, principal):
        wanted = re.fullmatch(r"assignedTo\('(.+)'\)", request.query["$filter"][0])[1]
        role = f"{found['scope'].partition('/resourceGroups')[0]}/providers/{found['space']}/roleDefinitions/{wanted}"
        held = [each for each in self._cloud.permissions if principal_of(each) == wanted]
        return reply(200, {"value": [{"properties": {"roleDefinitionId": role, "principalId": wanted}}] * len(held)})

    def _read_roledefinitions(self, request, found, principal):
        (actions,) = [each for who, each in self._cloud.permissions.items() if principal_of(who) == found["name"]]
        return reply(200, {"properties": {"permissions": [{"actions": sorted(actions)}]}})

    def _write_roleassignments(self, request, found, principal):
        check_body("roleAssignments", request.json)
        properties = request.json["properties"]
        assert uuid.UUID(found["name"]) and properties["roleDefinitionId"].endswith(f"/roleDefinitions/{CONTRIBUTOR}")
        if found["scope"] not in self._cloud.objects:
            raise Refusal(404, "ResourceGroupNotFound", "The resource group could not be found.")
        if self.assigned.setdefault(request.path, properties["principalId"]) != properties["principalId"]:
            raise Refusal(400, "RoleAssignmentUpdateNotPermitted", "The principal ID cannot be updated.")
        return reply(201, {"id": request.path, "properties": properties})

    def _delete_roleassignments(self, request, found, principal):
        held = self.assigned.pop(request.path, None)
        return reply(200, {"id": request.path}) if held else Response(204)
