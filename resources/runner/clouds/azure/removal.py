"""Giving a VM the right to delete itself: a role on its own resource group, for its own identity or the user's."""

import contextlib
import fnmatch
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from resources.clients import azure
from resources.runner.clouds import Spec
from resources.runner.clouds.azure import choices
from resources.runner.clouds.azure.parts import Group
from resources.runner.clouds.rest import cannot_remove
from tfplugin import CallError, Context, Problem, Transient, log

ASSIGN = "Microsoft.Authorization/roleAssignments/write"
CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"
"""The least of the general built-in roles that may delete a resource group."""

_DELETIONS = ("Microsoft.Resources/subscriptions/resourceGroups/delete", "Microsoft.Compute/virtualMachines/delete")
_AUTHORIZATION = "providers/Microsoft.Authorization"


class Removal:
    def __init__(self, api: azure.Azure, ctx: Context[Any], group: Group, spec: Spec, *, shared: bool) -> None:
        """`shared`: the group holds something else, so the role is for the VM alone."""
        self._api, self._ctx, self._group = api, ctx, group
        self._identities = choices.identities(spec.permission_set)
        self._scope, self._assigns = group.machine if shared else group.path, spec.needs_right
        self._able: bool | None = False
        """Whether an identity of the user's may delete the machine already. None if that cannot be seen."""

    def arrange(self) -> None:
        """Once the group exists, and before anything that is billed."""
        if not self._assigns:
            return
        self._able = self._ask(self._identity_may_delete) if self._identities else False
        if self._able:
            self._assigns = False
        elif self._ask(self._caller_may_assign) is False:
            self._do_without(f"the caller lacks {ASSIGN}")

    def grant(self, machine: dict[str, Any]) -> None:
        """As soon as Azure has accepted the VM, whose document names its identity."""
        if not self._assigns:
            return
        identity = machine.get("identity") or {}
        given = {path.lower(): each for path, each in (identity.get("userAssignedIdentities") or {}).items()}
        principal = (given.get(self._identities[0].lower(), {}) if self._identities else identity).get("principalId")
        if not principal:
            raise self._refusal("Azure gave the VM no identity")
        role = f"/subscriptions/{self._group.subscription}/{_AUTHORIZATION}/roleDefinitions/{CONTRIBUTOR}"
        # With its type given, a principal need not have reached every replica.
        properties = {"roleDefinitionId": role, "principalId": principal, "principalType": "ServicePrincipal"}
        path = _assignment(self._scope, "" if self._identities else principal)
        try:
            self._ctx.retry(
                lambda: self._api.call("Letting the VM delete itself", "PUT", path, {"properties": properties}),
                on=CallError,
                when=lambda error: error.code in (*azure.MISSING, "PrincipalNotFound"),
            )
        except CallError as error:
            if error.status == 403:  # a condition on the caller's role can forbid this one
                self._do_without(f"the caller lacks {ASSIGN} for the role Contributor")
            elif error.code != "RoleAssignmentExists":
                raise

    def _do_without(self, lacking: str) -> None:
        if self._able is False:
            raise self._refusal(lacking)
        self._assigns = False
        self._ctx.warn(
            f"Whether the identity of {self._group.name} may delete it cannot be seen. If not, it stays billed.",
            f"Let the caller read the identity and its roles, or give the caller {ASSIGN}.",
            at="instance_permission_set",
        )

    def _refusal(self, lacking: str) -> Problem:
        also = ", and no identity in instance_permission_set may delete it" * bool(self._identities)
        cure = "The role Role Based Access Control Administrator has that action."
        return cannot_remove(self._group.name, lacking + also, cure)

    def _ask(self, question: Callable[[], bool]) -> bool | None:
        try:
            return question()
        except CallError as error:
            if isinstance(error, Transient) or error.status not in (403, 404):
                raise
            log.info("%s", error.summary)
            return None

    def _caller_may_assign(self) -> bool:
        held = self._api.items("Reading the caller's rights", f"{self._group.path}/{_AUTHORIZATION}/permissions")
        return _allows(held, ASSIGN)

    def _identity_may_delete(self) -> bool:
        for path in self._identities:
            principal = self._api.call("Reading the identity", "GET", path).document()["properties"]["principalId"]
            listing = f"{self._group.path}/{_AUTHORIZATION}/roleAssignments"
            for each in self._api.items("Reading its roles", listing, **{"$filter": f"assignedTo('{principal}')"}):
                role = self._api.call("Reading a role", "GET", each["properties"]["roleDefinitionId"]).document()
                if any(_allows(role["properties"]["permissions"], action) for action in _DELETIONS):
                    return True
        return False


def revoke(api: azure.Azure, group: Group) -> None:
    """For a group that stays. A VM's own identity goes with the VM, but the user's would keep its role."""
    with contextlib.suppress(CallError):
        api.once("Taking back the VM's role", "DELETE", _assignment(group.path, ""))


def _assignment(scope: str, principal: str) -> str:
    return f"{scope}/{_AUTHORIZATION}/roleAssignments/{uuid.uuid5(uuid.NAMESPACE_URL, scope + principal)}"


def _allows(permissions: Iterable[dict[str, Any]], action: str) -> bool:
    def matches(patterns: list[str] | None) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), each.lower()) for each in patterns or ())

    return any(matches(each.get("actions")) and not matches(each.get("notActions")) for each in permissions)
