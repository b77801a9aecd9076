"""Giving a VM the right to delete itself: a role on its own resource group that can only read and delete."""

import contextlib
import functools
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients import azure
from resources.runner.clouds import Spec
from resources.runner.clouds.azure import choices, rights
from resources.runner.clouds.azure.parts import Group
from resources.runner.clouds.azure.rights import AUTHORIZATION, DELETE_GROUP, DELETE_VM, READ_ALL
from resources.runner.clouds.rest import cannot_remove
from tfplugin import ApiError, Context, ProviderError, log

T = TypeVar("T")

ASSIGN, DEFINE = "Microsoft.Authorization/roleAssignments/write", "Microsoft.Authorization/roleDefinitions/write"
LAG_SECONDS = 180
"""For how long Azure may not know a role or an identity that was just made."""

_NO_ROLE = "RoleDefinitionDoesNotExist"


class Removal:
    def __init__(self, api: azure.Azure, ctx: Context[Any], group: Group, spec: Spec, *, shared: bool = False) -> None:
        """`shared`: the group holds something else, so the role is for the VM alone."""
        self._api, self._ctx, self._group = api, ctx, group
        self._identities = choices.identities(spec.permission_set)
        self._scope = group.machine if shared else group.path
        self._needed = self._pending = spec.needs_right
        self._role_id = uuid.uuid5(uuid.NAMESPACE_URL, f"muster/self-delete/{group.subscription.lower()}")
        self._role = f"/subscriptions/{group.subscription}/{AUTHORIZATION}/roleDefinitions/{self._role_id}"
        self._principal_of = functools.cache(self._read_principal)

    def arrange(self, scope: str) -> None:
        """Before anything that is billed. `scope` is the group, or the subscription while there is no group."""
        if self._pending and self._identities and _if_readable(lambda: self._identity_may_delete(scope)):
            self._pending = False
        if not self._pending:
            return
        held = _if_readable(lambda: rights.of_caller(self._api, scope))
        if held is not None and not rights.allow(held, ASSIGN):
            raise self._refusal(f"the caller lacks {ASSIGN}")
        self._define_role()

    def grant_before_launch(self) -> None:
        """To the user's identity, which names its principal itself."""
        possible = self._pending and self._identities and self._scope == self._group.path
        if possible and (principal := self._principal_of(self._identities[0])):
            self._assign(principal)

    def grant_at_launch(self, accepted: dict[str, Any]) -> None:
        """To the VM's own identity. Azure's answer to the PUT names that one's principal, but no other."""
        if self._needed and not self._identities:
            self._pending = True  # the VM of each zone that is tried has another identity
            if principal := self._principal_in(accepted):
                self._assign(principal)

    def grant_after_launch(self) -> None:
        """If that is still to do, once the VM has been provisioned."""
        if not self._pending:
            return
        if not (principal := self._principal_in(self._api.call("Reading the VM", "GET", self._group.machine).json)):
            raise self._refusal("Azure gave the VM no identity")
        self._assign(principal)

    def _principal_in(self, machine: dict[str, Any]) -> str | None:
        identity = machine.get("identity") or {}
        given = {path.lower(): each for path, each in (identity.get("userAssignedIdentities") or {}).items()}
        return (given.get(self._identities[0].lower(), {}) if self._identities else identity).get("principalId")

    def _define_role(self) -> None:
        """One for the subscription. No built-in role may delete a VM without also being able to start one."""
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
        # With its type given, a principal need not have reached every replica.
        properties = {"roleDefinitionId": self._role, "principalId": principal, "principalType": "ServicePrincipal"}
        path = _assignment(self._scope, "" if self._identities else principal)
        try:
            self._ctx.retry(
                lambda: self._api.call("Letting the VM delete itself", "PUT", path, {"properties": properties}),
                on=ApiError,
                when=lambda error: error.api_code in (*azure.MISSING, "PrincipalNotFound", _NO_ROLE),
                seconds=LAG_SECONDS,
            )
        except ApiError as error:
            if error.status == 403:  # a condition on the caller's role can forbid this one
                raise self._refusal(f"the caller lacks {ASSIGN} for the role {self._role_id}") from None
            if error.api_code == _NO_ROLE:
                raise self._no_role() from None
            if error.api_code != "RoleAssignmentExists":
                raise
        self._pending = False

    def _no_role(self) -> ProviderError:
        return self._refusal(f"the subscription does not have muster's role yet, and the caller lacks {DEFINE}")

    def _refusal(self, lacking: str) -> ProviderError:
        also = ", and no identity in instance_permission_set is known to have the right" * bool(self._identities)
        fix = "The roles Owner and User Access Administrator have that action."
        return cannot_remove(self._group.name, lacking + also, fix)

    def _read_principal(self, identity: str) -> str | None:
        held = _if_readable(lambda: self._api.call("Reading the identity", "GET", identity).document())
        return held["properties"]["principalId"] if held else None

    def _identity_may_delete(self, scope: str) -> bool:
        listing = f"{scope}/{AUTHORIZATION}/roleAssignments"
        for principal in filter(None, map(self._principal_of, self._identities)):
            held = []
            for each in self._api.items("Reading its roles", listing, **{"$filter": f"assignedTo('{principal}')"}):
                role = self._api.call("Reading a role", "GET", each["properties"]["roleDefinitionId"]).document()
                held += role["properties"]["permissions"]
            if rights.allow(held, DELETE_VM) or (rights.allow(held, DELETE_GROUP) and rights.allow_every_read(held)):
                return True
        return False


def revoke(api: azure.Azure, group: Group) -> None:
    """For a group that stays. A VM's own identity goes with the VM, but the user's would keep its role."""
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
