"""Giving a runner the right to delete itself: a role that can do nothing else, on that instance alone."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients import Clients, gcp
from resources.runner.clouds import Spec
from resources.runner.clouds.gcp import choices, shared
from resources.runner.clouds.gcp.choices import AUTH, Account
from resources.runner.clouds.rest import cannot_remove
from tfplugin import ApiError, Context, ProviderError

T = TypeVar("T")

ROLE = "musterSelfDelete"
LAG_SECONDS = 120
"""For how long Compute Engine may not know an account or a role that was just made."""

_CURE = "An Owner of the project has the rights. docs/guides/permissions.md lists them."


class Removal:
    def __init__(self, clients: Clients, ctx: Context[Any], api: gcp.Gcp, spec: Spec) -> None:
        self._api, self._iam, self._ctx, self._spec = api, gcp.Gcp(clients, ctx, "iam"), ctx, spec
        self._given, self._binds = choices.account(spec.permission_set), needs_right(spec)
        self._project = f"projects/{api.project}"
        self.account, self._lag, self._is_new = self._given, 0, False

    def arrange(self, zone: str) -> None:
        """Before anything that is billed."""
        if not self._binds:
            return
        try:
            self._probe(zone)
            role = {"roleId": ROLE, "role": {"title": ROLE, "includedPermissions": ["compute.instances.delete"]}}
            self._share("roles", ROLE, role)
            if not self._given:
                self.account = self._own_account()
        except ApiError as error:
            if not gcp.is_forbidden(error):
                raise
            raise cannot_remove(self._spec.id, error.summary, _CURE) from error

    def launch(self, insert: Callable[[], None]) -> None:
        """Runs the insert of an instance that has `account`."""
        if self._given or not self._binds:
            return insert()
        try:
            return self._once_known(insert)
        except ApiError as error:
            if not _is_about_account(error):
                raise
            raise cannot_remove(self._spec.id, error.summary, _CURE) from error

    def grant(self, instance: str) -> None:
        """As soon as the instance at this path exists."""
        if not (self._binds and self.account):
            return
        if (email := self.account.email) == "default":
            email = self._api.get("Reading the instance", instance)["serviceAccounts"][0]["email"]
        bindings = [{"role": f"{self._project}/roles/{ROLE}", "members": [f"serviceAccount:{email}"]}]
        operation, body = "Letting the instance delete itself", {"policy": {"bindings": bindings}}
        try:
            self._once_known(lambda: self._api.post(operation, f"{instance}/setIamPolicy", body))
        except ApiError as error:
            if error.status not in (400, 403):
                raise
            raise cannot_remove(self._spec.id, error.summary, _CURE) from error

    def _probe(self, zone: str) -> None:
        """Compute Engine checks the permission before it finds that there is no such instance."""
        path = f"{self._project}/zones/{zone}/instances/{self._spec.id}-{os.urandom(4).hex()}/setIamPolicy"
        try:
            self._api.post("Checking the caller's rights", path, {"policy": {}})
        except ApiError as error:
            if error.status != 404:
                raise

    def _own_account(self) -> Account:
        """Each repository has its own, since a job can delete every instance that has the same account."""
        import hashlib

        name = f"muster-runner-{hashlib.sha256(self._spec.repo.lower().encode()).hexdigest()[:16]}"
        domain, _, project = self._api.project.rpartition(":")
        email = f"{name}@{'.'.join(filter(None, (project, domain)))}.iam.gserviceaccount.com"
        about = {"description": f"Lets runners delete themselves. It needs no role. For {self._spec.repo[:150]}"}
        self._share("serviceAccounts", email, {"accountId": name, "serviceAccount": about})
        return Account(email, [f"{AUTH}compute"])

    def _share(self, kind: str, name: str, body: dict[str, Any]) -> None:
        path = f"{self._project}/{kind}"

        def make(operation: str) -> None:
            try:
                self._iam.post(operation, path, body)
            except ApiError as error:
                self._is_new |= error.status == 409  # another create has just made it
                raise
            self._is_new = True

        if shared.ensure(self._iam, name, f"{path}/{name}", make):
            self._lag = LAG_SECONDS

    def _once_known(self, call: Callable[[], T]) -> T:
        def is_too_new(error: ApiError) -> bool:
            if self._is_new and _is_about_account(error):  # a new account may be refused with a 403, too
                return True
            named = ROLE in error.api_message or "gserviceaccount.com" in error.api_message
            return named and any(
                words in error.api_message for words in ("does not exist", "not found", "not supported")
            )

        return self._ctx.retry(call, on=ApiError, when=is_too_new, seconds=self._lag)


def needs_right(spec: Spec) -> bool:
    """Compute Engine itself deletes a plain machine at its `max_lifetime`."""
    return spec.runner and spec.needs_right


def _is_about_account(error: ApiError) -> bool:
    return "serviceaccount" in error.summary.lower().replace(" ", "").replace("_", "")


def check(spec: Spec) -> None:
    """Offline. Another scope would widen what jobs may do with the account, so none is added."""
    account = choices.account(spec.permission_set)
    if needs_right(spec) and account and not account.reaches_compute:
        lacking = "the scopes in instance_permission_set lack compute-rw"
        refusal = cannot_remove("The runner", lacking, "Add it as in EMAIL,scopes=storage-rw,compute-rw.")
        raise ProviderError(refusal.summary, refusal.detail, at="instance_permission_set")
