"""Machines on Azure: each has a resource group of its own, named by its id, and goes with that group."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from resources.clients import azure
from resources.clients.azure import environment
from resources.clients.http import Reply
from resources.runner.clouds import EVERYWHERE, Backend, Boot, Found, Making, Marks, Ref, Sighting, Spec, Taken, tables
from resources.runner.clouds.azure import choices, deletion, offers, parts, races, removal, survey
from resources.runner.clouds.azure.parts import REQUEST, VACATED, Group, is_deleting, tags_of
from resources.runner.clouds.azure.rights import AUTHORIZATION
from resources.runner.clouds.rest import check_denied, no_zone, snippet
from resources.runner.identity import is_generated
from tfplugin import ApiError, NotFoundError, ProviderError, log

SCRIPT_BYTES, CONSOLE_CHARACTERS = 65535, 64 * 1024
ZONES = ("", "1", "2", "3")
"""With no zone, Azure places the VM itself."""

_ZONE_FAILURES = ("AllocationFailed", "AllocationRequest", "SkuNotAvailable", "AvailabilityZone")


class AzureBackend(Backend):
    place = "Azure subscription"
    removal_seconds = None  # a VM that has powered itself off is billed all the same
    poll_seconds = 15  # reading a VM and asking for its log share 36 calls, and 12 more each minute

    _log_url: str | None = None
    _driver: Reply | None = None
    """The extension that this create has started, until it has succeeded."""

    @functools.cached_property
    def _api(self) -> azure.Azure:
        return azure.Azure(self.clients, self.ctx)

    @classmethod
    def is_same_region(cls, one: str, other: str) -> bool:
        return choices.location(one) == choices.location(other)

    @classmethod
    def with_default_tags(cls, own: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
        respelt = {re.sub(f"[{choices.NOT_IN_KEY}]", "_", key): value for key, value in defaults.items()}
        by_name = {key.lower(): (key, value) for key, value in respelt.items()}  # Azure ignores a key's letter case
        return dict(by_name[name] for name in by_name if name not in map(str.lower, own)) | dict(own)

    def check(self, spec: Spec, script: str) -> None:
        choices.location(spec.region)
        size = choices.size(spec)
        choices.image_reference(choices.image(spec))
        choices.identities(spec.permission_set)
        choices.check_subnet(spec.azure_subnet_id)
        choices.check_tags(spec.metadata)
        tables.check_size(len(script.encode()), SCRIPT_BYTES, choices.CLOUD)
        if spec.spot and choices.is_burstable(size):
            raise ProviderError(
                f"Azure has no Spot VMs of the size {size}.", "Use another type, or no spot.", at="spot"
            )
        if not tables.is_generic(spec.instance_type):
            tables.warn_of_other_gpu(self.ctx, spec, size)
        if choices.lacks_default_image(size):
            tables.warn_of_default_image(self.ctx, spec)

    def check_launch(self, spec: Spec) -> None:
        try:
            offers.check_size(self._api, spec)
            if "image" not in spec.unknown:
                offers.check_image(self._api, spec)
        except ApiError as error:
            if not azure.is_unreadable(error):
                raise
            check_denied(self.ctx, error)
        if spec.azure_subnet_id:
            offers.check_subnet(self._api, self.ctx, spec, must_exist=True)

    def check_rights(self, spec: Spec, old: Ref | None) -> None:
        group = Group(spec.id, self._api.subscription)
        removal.Removal(self._api, self.ctx, group, spec).arrange(f"/subscriptions/{group.subscription}")

    def is_arm(self, spec: Spec) -> bool:
        return choices.is_arm(choices.size(spec))

    def teardown(self, spec: Spec) -> str:
        identities = choices.identities(spec.permission_set) or ["own"] * spec.needs_right
        if not (identities or spec.forward_credentials):
            return ""
        planning = self.ctx.verb == "plan"  # a plan only measures the script, and needs no credentials
        group = Group(spec.id, "00000000-0000-0000-0000-000000000000" if planning else self._api.subscription)
        permissions = f"{group.path}/{AUTHORIZATION}/permissions"
        return snippet(
            "azure",
            api=environment.endpoint(),
            group=f"{group.path}?api-version={azure.api_version(group.path)}",
            contents=f"{group.path}/resources?api-version={azure.api_version(group.path)}",
            rights=f"{permissions}?api-version={azure.api_version(permissions)}",
            own=group.own,
            machine=f"{group.machine}?api-version={azure.api_version(group.machine)}",
            identities=" ".join(identities),
        )

    def credentials(self, spec: Spec) -> Mapping[str, str]:
        if not (keys := azure.client_secret()):
            raise ProviderError(
                "Only a client secret can be forwarded, and the variables that muster signs in by hold none.",
                "Other credentials may expire before the machine needs them. Use instance_permission_set instead. "
                "Beside AZURE_SUBSCRIPTION_ID, only AZURE_CLIENT_SECRET is forwarded.",
                at="forward_credentials",
            )
        names = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_AUTHORITY_HOST")
        return dict(zip(names, (*keys, environment.authority()), strict=True))

    def require_free(self, ref: Ref) -> None:
        ref = ref._replace(account=self._api.subscription)

        def left() -> bool | None:
            return None if is_deleting(self._read_group(self._group(ref)) or {}) else True

        if not left():
            self.ctx.wait_until(f"the earlier resource group {ref.id} to go", left)
        super().require_free(ref)

    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        if not boot.ssh_public.startswith(("ssh-rsa ", "ssh-ed25519 ")):
            raise ProviderError("Azure takes only RSA and Ed25519 keys.", "Give another, or none.", at="ssh_private")
        group = Group(spec.id, self._api.subscription)
        tags = {**spec.metadata, **({tables.EXPIRES: boot.expires} if boot.expires else {})}
        common = {"location": choices.location(spec.region), "tags": tags}
        earlier = self._read_group(group) or {}  # also fails on bad credentials, while there is nothing to undo
        if earlier and VACATED not in tags_of(earlier):
            raise ProviderError(
                f"The resource group {spec.id} exists already.", "Import the machine, or use another id."
            )
        if spec.azure_subnet_id and spec.removes_itself:  # a subnet that was just made may not show yet
            offers.check_subnet(self._api, self.ctx, spec, must_exist=False)
        making.begin(group.subscription)
        marked = parts.group_tags(group, tags, boot.record)
        body = {"location": earlier.get("location", common["location"]), "tags": marked}
        making.once(lambda: self._api.once(f"Creating resourceGroups/{spec.id}", "PUT", group.path, body))
        making.accepted()
        right = removal.Removal(self._api, self.ctx, group, spec, shared=bool(earlier))
        races.require_no_other(self._api, group, boot.record, self.ctx.idempotency_token)
        try:
            right.arrange(group.path)
            for path, part in () if spec.azure_subnet_id else parts.network(group, spec).items():
                self._put(path, common | part)
            self._place(spec, boot, common, right, making)
        except ApiError:
            with contextlib.suppress(ApiError):  # two creates that write the same parts make each other fail
                races.require_no_other(self._api, group, boot.record, self.ctx.idempotency_token)
            raise
        right.grant_after_launch()
        if choices.needs_grid_driver(spec):
            driver = {"publisher": "Microsoft.HpcCompute", "type": "NvidiaGpuDriverLinux", "typeHandlerVersion": "1.6"}
            extension = common | {"properties": driver | {"autoUpgradeMinorVersion": True}}
            self._driver = self._start("Adding the GPU driver", f"{group.machine}/extensions/gpu-driver", extension)

    def find(self, ref: Ref) -> Found:
        group = self._group(ref)
        if not (held := self._read_own(ref)) or VACATED in tags_of(held):
            raise NotFoundError(f"Azure has no resource group {ref.id}.")
        machine, marks = self._claim(ref, held)
        if is_deleting(held) or not machine or is_deleting(machine):  # Azure may give a deletion up
            evicted = "The VM was deleted or evicted, but its group is there."
            reason = "Its resource group is being deleted." if is_deleting(held) else evicted
            missing = not (machine or is_deleting(held))
            return Found("remains", reason=reason, marks=marks, account=group.subscription, missing=missing)
        statuses = survey.statuses_of(machine)
        failed = machine["properties"].get("provisioningState") == "Failed"
        found = Found(
            survey.power_of(statuses) or ("stopped" if failed else "starting"),
            self._address(group),
            marks.created,
            "; ".join(each.get("message") or each.get("displayStatus") or each["code"] for each in statuses),
            marks,
            group.subscription,
        )
        return self._with_driver(found, self._driver) if self._driver and found.phase == "running" else found

    def console(self, ref: Ref) -> str | None:
        operation, machine = "Reading the serial console", self._group(ref).machine
        try:
            if not self._log_url:
                links = self._api.once(operation, "POST", f"{machine}/retrieveBootDiagnosticsData").json
                self._log_url = links.get("serialConsoleLogBlobUri")
            # The log is a page blob, padded with zeros.
            text = self._api.download(operation, self._log_url) if self._log_url else ""
            return text.replace("\0", "")[-CONSOLE_CHARACTERS:]
        except ApiError as error:
            log.info("%s", error.summary)
            if error.status != 403:
                return ""
            lapsed, self._log_url = self._log_url, None  # an address lasts two hours
            return "" if lapsed else None

    def delete(self, ref: Ref) -> None:
        group = self._group(ref)
        if not (held := self._read_own(ref)) and is_generated(ref.id):
            deletion.delete_part(self._api, group.machine)  # a replica may deny a group, and no other VM has this name
            held = self._read_group(group)
        if not held:
            raise NotFoundError(f"Azure has no resource group {ref.id}.")
        if VACATED not in tags_of(held):
            self._claim(ref, held)
            deletion.delete(self._api, self.ctx, group, held)

    def search(self, machine_id: str) -> str | None:
        if not environment.may_have_subscription():
            return None
        machine = self._api.find("Reading the VM", Group(machine_id, self._api.subscription).machine)
        return str(machine["location"]) if machine else None

    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        yield from survey.survey(self._api, None if region == EVERYWHERE else choices.location(region), only)

    def _with_driver(self, found: Found, started: Reply) -> Found:
        if (outcome := self._api.outcome(started)) is None:
            return found._replace(phase="starting", reason="Azure is installing the GPU driver")
        if isinstance(outcome, ApiError):
            return found._replace(phase="failed", reason=outcome.summary)
        self._driver = None
        return found

    def _group(self, ref: Ref) -> Group:
        return Group(ref.id, ref.account or self._api.subscription)

    def _read_own(self, ref: Ref) -> dict[str, Any] | None:
        """A stored machine that records no subscription was made in AZURE_SUBSCRIPTION_ID: no other can deny it."""
        held = self._read_group(group := self._group(ref))
        if not (held or ref.account or self.ctx.importing or os.environ.get("AZURE_SUBSCRIPTION_ID")):
            raise ProviderError(
                f"{ref.id} is not in the subscription {group.subscription}, and the state does not say where it is.",
                "Set AZURE_SUBSCRIPTION_ID to the subscription that it was made in.",
            )
        return held

    def _claim(self, ref: Ref, held: dict[str, Any]) -> tuple[dict[str, Any] | None, Marks]:
        path = self._group(ref).machine
        machine = self._api.find("Reading the VM", path, **{"$expand": "instanceView"})
        ref.claim(marks := survey.marks_of(held, machine))
        return machine, marks

    def _read_group(self, group: Group) -> dict[str, Any] | None:
        return parts.read_group(self._api, group)

    def _address(self, group: Group) -> str | None:
        if public := self._api.find("Reading the VM's address", group.address):
            held = public.get("properties", {}).get("ipAddress")
        else:
            interface = self._api.find("Reading the VM's interface", group.interface) or {}
            configurations = interface.get("properties", {}).get("ipConfigurations") or [{}]
            held = configurations[0].get("properties", {}).get("privateIPAddress")
        return str(held) if held else None

    def _once_known(self, send: Callable[[], Reply]) -> Reply:
        """A replica may not know the new group or VM yet."""
        return self.ctx.retry(
            send,
            on=ApiError,
            when=lambda error: error.api_code in azure.MISSING,
            seconds=self.ctx.consistency_remaining,
        )

    def _start(self, operation: str, path: str, body: Mapping[str, object]) -> Reply:
        return self._once_known(lambda: self._api.call(operation, "PUT", path, body))

    def _start_machine(self, group: Group, body: dict[str, Any]) -> Reply:
        """Never over the VM of another create with the same id."""
        operation = f"Creating virtualMachines/{group.name}"
        if is_generated(group.name):
            return self._start(operation, group.machine, body)
        body = body | {"tags": body["tags"] | {REQUEST: self.ctx.idempotency_token}}
        try:
            return self._once_known(lambda: self._api.put_new(operation, group.machine, body))
        except ApiError as error:
            if error.status != 412:
                raise
        there = self._once_known(lambda: self._api.call("Reading the VM", "GET", group.machine))
        if tags_of(there.document()).get(REQUEST) != self.ctx.idempotency_token:
            raise Taken(group.name)
        return self._start(operation, group.machine, body)  # the first answer was lost

    def _put(self, path: str, body: Mapping[str, object]) -> None:
        self._api.finish(self._start(f"Creating {'/'.join(path.split('/')[-2:])}", path, body))

    def _place(
        self, spec: Spec, boot: Boot, common: Mapping[str, object], right: removal.Removal, making: Making
    ) -> None:
        group, zones = Group(spec.id, self._api.subscription), list(ZONES)
        disk_gb = max(spec.disk_gb, choices.GPU_IMAGE_GB if choices.image(spec) == choices.GPU_IMAGE else 0)
        reasons: dict[str, str] = {}
        while zones:
            for path, body in parts.interface(group, spec.azure_subnet_id).items():  # a failed VM takes them with it
                self._put(path, {**common, **body})
            races.require_own_record(self._api, group, boot.record)
            right.grant_before_launch()
            try:
                started = self._start_machine(group, {**common, **parts.machine(group, spec, boot, zones[0], disk_gb)})
                making.accepted(started.json.get("properties", {}).get("vmId", ""))
                right.grant_at_launch(started.json)
                self._api.finish(started)
                return
            except ApiError as error:
                least = re.search(r"disk in the VM image: (\d+) GB", error.api_message)
                if least and int(least[1]) > disk_gb:
                    disk_gb = int(least[1])
                elif any(code in error.api_code for code in _ZONE_FAILURES):
                    zone = zones.pop(0)
                    reasons[f"zone {zone}" if zone else str(common["location"])] = (
                        f"{error.api_message} ({error.api_code})"
                    )
                    if error.api_code == "LocationNotSupportAvailabilityZones":
                        break
                else:
                    raise
            if zones:  # a VM that failed stays, and its zone cannot change
                self._api.finish(self._api.call("Deleting the VM that failed", "DELETE", group.machine))
                making.accepted()
        raise no_zone(choices.size(spec), reasons)
