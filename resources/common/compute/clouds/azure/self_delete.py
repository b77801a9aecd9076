"""Lets a VM delete itself, by assigning it a role on its own resource group that can only read and delete."""

import contextlib
import functools
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients import azure
from resources.common.compute.clouds import MachineSpec
from resources.common.compute.clouds.azure import arguments, rbac
from resources.common.compute.clouds.azure.parts import ResourceGroup
from resources.common.compute.clouds.azure.rbac import AUTHORIZATION, DELETE_GROUP, DELETE_VM, READ_ALL
from resources.common.compute.clouds.launch_errors import cannot_self_delete_error
from tfplugin import ApiError, Context, ProviderError, log

T = TypeVar("T")

ASSIGN, DEFINE = "Microsoft.Authorization/roleAssignments/write", "Microsoft.Authorization/roleDefinitions/write"
PROPAGATION_SECONDS = 180
"""How long a new role or identity may take to become usable in Azure."""

_NO_ROLE = "RoleDefinitionDoesNotExist"


class SelfDeleteGrant:
    """Grants one VM the permission to delete itself, at the earliest step of the create that allows it."""

    def __init__(
        self, api: azure.Azure, ctx: Context[Any], group: ResourceGroup, spec: MachineSpec, *, shared: bool = False
    ) -> None:
        """If `shared` is set, the group holds other resources too, so the role covers only the VM."""
        self._api, self._ctx, self._group = api, ctx, group
        self._identities = arguments.identities(spec.permission_set)
        self._scope = group.machine if shared else group.path
        self._needed = self._pending = spec.needs_delete_permission
        self._role_id = uuid.uuid5(uuid.NAMESPACE_URL, f"muster/self-delete/{group.subscription.lower()}")
        self._role = f"/subscriptions/{group.subscription}/{AUTHORIZATION}/roleDefinitions/{self._role_id}"
        self._principal_of = functools.cache(self._read_principal)

    def prepare(self, scope: str) -> None:
        """Check that the role can be assigned, and define it. Call this before anything billed is created.

        `scope` is the group, or the subscription while there is no group.
        """
        if self._pending and self._identities and _if_readable(lambda: self._identity_may_delete(scope)):
            self._pending = False
        if not self._pending:
            return
        permissions = _if_readable(lambda: rbac.of_caller(self._api, scope))
        if permissions is not None and not rbac.allow(permissions, ASSIGN):
            raise self._permission_error(f"the caller lacks {ASSIGN}")
        self._define_role()

    def grant_before_launch(self) -> None:
        """Assign the role to the user's identity, whose principal can be read before the VM exists."""
        possible = self._pending and self._identities and self._scope == self._group.path
        if possible and (principal := self._principal_of(self._identities[0])):
            self._assign(principal)

    def grant_at_launch(self, accepted: dict[str, Any]) -> None:
        """Assign the role to the VM's system identity. The response to the PUT names only that one's principal."""
        if self._needed and not self._identities:
            self._pending = True  # the VM of each zone that is tried has another identity
            if principal := self._principal_in(accepted):
                self._assign(principal)

    def grant_after_launch(self) -> None:
        """Assign the role once the VM is provisioned, if no earlier step could."""
        if not self._pending:
            return
        if not (principal := self._principal_in(self._api.call("Reading the VM", "GET", self._group.machine).json)):
            raise self._permission_error("Azure gave the VM no identity")
        self._assign(principal)

    def _principal_in(self, machine: dict[str, Any]) -> str | None:
        identity = machine.get("identity") or {}
        given = {path.lower(): each for path, each in (identity.get("userAssignedIdentities") or {}).items()}
        return (given.get(self._identities[0].lower(), {}) if self._identities else identity).get("principalId")

    def _define_role(self) -> None:
        """Create the subscription's custom role. Every built-in role that may delete a VM may also start one."""
        subscription = self._group.subscription
        try:
            self._api.call("Reading muster's role", "GET", self._role)
            return
        except ApiError as error:
            if not azure.is_unreadable(error):
                raise
            missing = error.status == 404
        properties = {
            "roleName": f"muster self-delete {subscription}",  # a name must be unique in the whole tenant
            "description": "Lets a machine delete its own resource group.",
            "type": "CustomRole",
            "permissions": [{"actions": [READ_ALL, DELETE_GROUP, DELETE_VM]}],
            "assignableScopes": [f"/subscriptions/{subscription}"],
        }
        try:
            self._api.call("Creating muster's role", "PUT", self._role, {"properties": properties})
        except ApiError as error:
            if error.status == 403 and missing:
                raise self._no_role() from None
            if error.status not in (403, 409):  # it may exist, and the assignment will tell
                raise

    def _assign(self, principal: str) -> None:
        # If its type is given, Azure accepts a principal that has not reached every replica.
        properties = {"roleDefinitionId": self._role, "principalId": principal, "principalType": "ServicePrincipal"}
        path = _assignment(self._scope, "" if self._identities else principal)
        try:
            self._ctx.retry(
                lambda: self._api.call("Letting the VM delete itself", "PUT", path, {"properties": properties}),
                on=ApiError,
                when=lambda error: error.api_code in (*azure.MISSING, "PrincipalNotFound", _NO_ROLE),
                seconds=PROPAGATION_SECONDS,
            )
        except ApiError as error:
            if error.status == 403:  # a condition on the caller's role can forbid this one
                raise self._permission_error(f"the caller lacks {ASSIGN} for the role {self._role_id}") from None
            if error.api_code == _NO_ROLE:
                raise self._no_role() from None
            if error.api_code != "RoleAssignmentExists":
                raise
        self._pending = False

    def _no_role(self) -> ProviderError:
        return self._permission_error(
            f"the subscription does not have muster's role yet, and the caller lacks {DEFINE}"
        )

    def _permission_error(self, lacking: str) -> ProviderError:
        also = ", and no identity in instance_permission_set is known to have the right" if self._identities else ""
        fix = "The roles Owner and User Access Administrator have that action."
        return cannot_self_delete_error(self._group.name, lacking + also, fix)

    def _read_principal(self, identity: str) -> str | None:
        document = _if_readable(lambda: self._api.call("Reading the identity", "GET", identity).document())
        return document["properties"]["principalId"] if document else None

    def _identity_may_delete(self, scope: str) -> bool:
        listing = f"{scope}/{AUTHORIZATION}/roleAssignments"
        for principal in filter(None, map(self._principal_of, self._identities)):
            permissions = []
            for each in self._api.items("Reading its roles", listing, **{"$filter": f"assignedTo('{principal}')"}):
                role = self._api.call("Reading a role", "GET", each["properties"]["roleDefinitionId"]).document()
                permissions += role["properties"]["permissions"]
            if rbac.allow(permissions, DELETE_VM) or (
                rbac.allow(permissions, DELETE_GROUP) and rbac.allow_every_read(permissions)
            ):
                return True
        return False


def revoke(api: azure.Azure, group: ResourceGroup) -> None:
    """Remove the role from a group that is kept. A user-assigned identity would otherwise keep it."""
    with contextlib.suppress(ApiError):
        api.once("Taking back the VM's role", "DELETE", _assignment(group.path, ""))


def _if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except ApiError as error:
        if not azure.is_unreadable(error):
            raise
        log.info("%s", error.summary)
        return None


def _assignment(scope: str, principal: str) -> str:
    return f"{scope}/{AUTHORIZATION}/roleAssignments/{uuid.uuid5(uuid.NAMESPACE_URL, scope + principal)}"
