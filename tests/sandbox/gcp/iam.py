"""Google Cloud's custom roles and service accounts."""

from tests.sandbox.fakecloud import Refusal
from tests.sandbox.gcp import discovery
from tests.sandbox.web import reply


class Iam:
    """`objects` maps the path of a role or an account to its resource."""

    def __init__(self, cloud):
        self._cloud, self.objects = cloud, {}

    def route(self, request):
        call, _ = discovery.match(request, ("projects.roles", "projects.serviceAccounts"), "iam")
        call = call.removeprefix("projects.")
        return self._cloud.perform(call, lambda: self._answer(request, call))

    def _answer(self, request, call):
        path, body = request.path.removeprefix("/v1/"), request.json
        if not (principal := self._cloud.principal(request)):
            return _error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        if lacking := self._cloud.lacks(principal, [f"iam.{call}"]):
            return _error(403, "PERMISSION_DENIED", f"Permission '{lacking}' denied on resource.")
        if call.endswith(".get"):
            return reply(200, self.objects[path]) if path in self.objects else _error(404, "NOT_FOUND", "Not found.")
        project = path.split("/")[1]
        name = body.get("roleId") or f"{body['accountId']}@{project}.iam.gserviceaccount.com"
        if f"{path}/{name}" in self.objects:
            return _error(409, "ALREADY_EXISTS", f"{name} already exists.")
        self.objects[f"{path}/{name}"] = (body.get("role") or body["serviceAccount"]) | {"name": f"{path}/{name}"}
        return reply(200, self.objects[f"{path}/{name}"])

    def require_role(self, role):
        if role not in self.objects:
            raise Refusal(400, "invalid", f"Role ({role}) does not exist in the resource's hierarchy.")

    def permissions(self, policy, account):
        roles = [each["role"] for each in policy.get("bindings", ()) if f"serviceAccount:{account}" in each["members"]]
        return {permission for role in roles for permission in self.objects[role]["includedPermissions"]}


def _error(code, status, message):
    return reply(code, {"error": {"code": code, "status": status, "message": message}})
