"""Machines on Azure: each has a resource group of its own, named by its id, and goes with that group."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from resources.clients import azure
from resources.clients.azure import environment
from resources.clients.http import Reply
from resources.runner.clouds import Backend, Boot, Found, Making, Marks, Ref, Sighting, Spec, tables
from resources.runner.clouds.azure import choices, parts, removal, survey
from resources.runner.clouds.azure.parts import VACATED, Group, is_deleting, tags_of
from resources.runner.clouds.rest import no_zone, snippet
from tfplugin import CallError, NotFound, Problem, Transient, log

SCRIPT_BYTES, CONSOLE_CHARACTERS, DELETE_ATTEMPTS = 65535, 64 * 1024, 3
ZONES = ("", "1", "2", "3")
"""With no zone, Azure places the VM itself."""

_ZONE_FAILURES = ("AllocationFailed", "AllocationRequest", "SkuNotAvailable", "AvailabilityZone")


class AzureBackend(Backend):
    place = "Azure subscription"
    removal_seconds = 900  # a new role may take ten minutes to count, and a VM that is off is billed all the same
    poll_seconds = 15  # reading a VM and asking for its log share 36 calls, and 12 more each minute

    _log_url: str | None = None
    _driver: Reply | None = None
    """The extension that this create has started, until it has succeeded."""

    @functools.cached_property
    def _api(self) -> azure.Azure:
        return azure.Azure(self.clients, self.ctx)

    def check(self, spec: Spec, script: str) -> None:
        choices.location(spec.region)
        size = choices.size(spec)
        choices.image_reference(choices.image(spec))
        choices.identities(spec.permission_set)
        choices.check_subnet(spec.azure_subnet_id)
        choices.check_tags(spec.metadata)
        tables.check_size(len(script.encode()), SCRIPT_BYTES, choices.CLOUD)
        if spec.spot and choices.is_burstable(size):
            raise Problem(f"Azure has no Spot VMs of the size {size}.", "Use another type, or no spot.", at="spot")
        if not tables.is_generic(spec.instance_type):
            tables.warn_of_other_gpu(self.ctx, spec, size)
        if choices.lacks_default_image(size):
            tables.warn_of_default_image(self.ctx, spec)

    def is_arm(self, spec: Spec) -> bool:
        return choices.is_arm(choices.size(spec))

    def teardown(self, spec: Spec) -> str:
        identities = choices.identities(spec.permission_set) or ["own"] * spec.needs_right
        if not (identities or spec.forward_credentials):
            return ""
        planning = self.ctx.verb == "plan"  # a plan only measures the script, and needs no credentials
        group = Group(spec.id, "00000000-0000-0000-0000-000000000000" if planning else self._api.subscription)
        return snippet(
            "azure",
            api=environment.endpoint(),
            group=f"{group.path}?api-version={azure.api_version(group.path)}",
            contents=f"{group.path}/resources?api-version={azure.api_version(group.path)}",
            own=group.own,
            machine=f"{group.machine}?api-version={azure.api_version(group.machine)}",
            identities=" ".join(identities),
        )

    def credentials(self, spec: Spec) -> Mapping[str, str]:
        if not (keys := azure.client_secret()):
            raise Problem(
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
            self.ctx.until(f"the earlier resource group {ref.id} to go", left)
        super().require_free(ref)

    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        if not boot.ssh_public.startswith(("ssh-rsa ", "ssh-ed25519 ")):
            raise Problem("Azure takes only RSA and Ed25519 keys.", "Give another, or none.", at="ssh_private")
        group = Group(spec.id, self._api.subscription)
        tags = {**spec.metadata, **({tables.EXPIRES: boot.expires} if boot.expires else {})}
        common = {"location": choices.location(spec.region), "tags": tags}
        earlier = self._read_group(group) or {}  # also fails on bad credentials, while there is nothing to undo
        if earlier and VACATED not in tags_of(earlier):
            raise Problem(f"The resource group {spec.id} exists already.", "Import the machine, or use another id.")
        making.begin(group.subscription)
        marked = parts.group_tags(group, tags, boot.record)
        body = {"location": earlier.get("location", common["location"]), "tags": marked}
        making.once(lambda: self._api.once(f"Creating resourceGroups/{spec.id}", "PUT", group.path, body))
        making.accepted()
        right = removal.Removal(self._api, self.ctx, group, spec, shared=bool(earlier))
        right.arrange()
        for path, part in () if spec.azure_subnet_id else parts.network(group, spec).items():
            self._put(path, common | part)
        self._place(spec, boot, common, right)
        if choices.needs_grid_driver(spec):
            driver = {"publisher": "Microsoft.HpcCompute", "type": "NvidiaGpuDriverLinux", "typeHandlerVersion": "1.6"}
            extension = common | {"properties": driver | {"autoUpgradeMinorVersion": True}}
            self._driver = self._start("Adding the GPU driver", f"{group.machine}/extensions/gpu-driver", extension)

    def find(self, ref: Ref) -> Found:
        group = self._group(ref)
        if not (held := self._read_own(ref)) or VACATED in tags_of(held):
            raise NotFound(f"Azure has no resource group {ref.id}.")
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
        doing, machine = "Reading the serial console", self._group(ref).machine
        try:
            if not self._log_url:
                links = self._api.once(doing, "POST", f"{machine}/retrieveBootDiagnosticsData").json
                self._log_url = links.get("serialConsoleLogBlobUri")
            # The log is a page blob, padded with zeros.
            text = self._api.download(doing, self._log_url) if self._log_url else ""
            return text.replace("\0", "")[-CONSOLE_CHARACTERS:]
        except CallError as error:
            log.info("%s", error.summary)
            if error.status != 403:
                return ""
            lapsed, self._log_url = self._log_url, None  # an address lasts two hours
            return "" if lapsed else None

    def delete(self, ref: Ref) -> None:
        """A replica may deny a group that exists, so the order is sent whatever the look shows."""
        group = self._group(ref)
        if held := self._read_own(ref):
            if VACATED in tags_of(held):
                return
            self._claim(ref, held)
        if not is_deleting(held or {}) and (cause := self._why_keep(group)):
            self._vacate(group, held, cause)
        else:
            self._delete_group(group, held)

    def search(self, machine_id: str) -> str | None:
        if not environment.may_have_subscription():
            return None
        machine = self._api.find("Reading the VM", Group(machine_id, self._api.subscription).machine)
        return str(machine["location"]) if machine else None

    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        yield from survey.survey(self._api, choices.location(region), only)

    def _with_driver(self, found: Found, started: Reply) -> Found:
        if (outcome := self._api.outcome(started)) is None:
            return found._replace(phase="starting", reason="Azure is installing the GPU driver")
        if isinstance(outcome, CallError):
            return found._replace(phase="failed", reason=outcome.summary)
        self._driver = None
        return found

    def _group(self, ref: Ref) -> Group:
        return Group(ref.id, ref.account or self._api.subscription)

    def _read_own(self, ref: Ref) -> dict[str, Any] | None:
        """A stored machine that records no subscription was made in AZURE_SUBSCRIPTION_ID: no other can deny it."""
        held = self._read_group(group := self._group(ref))
        if not (held or ref.account or self.ctx.importing or os.environ.get("AZURE_SUBSCRIPTION_ID")):
            raise Problem(
                f"{ref.id} is not in the subscription {group.subscription}, and the state does not say where it is.",
                "Set AZURE_SUBSCRIPTION_ID to the subscription that it was made in.",
            )
        return held

    def _claim(self, ref: Ref, held: dict[str, Any]) -> tuple[dict[str, Any] | None, Marks]:
        path = self._group(ref).machine
        machine = self._api.find("Reading the VM", path, **{"$expand": "instanceView"})
        ref.claim(marks := survey.marks_of(held, machine))
        return machine, marks

    def _why_keep(self, group: Group) -> str | None:
        try:
            listed = self._api.items(f"Listing the resource group {group.name}", f"{group.path}/resources")
        except CallError as error:
            if error.code == "AuthorizationFailed":
                return f"what else it holds cannot be seen. {error.summary}"
            if error.code not in azure.MISSING:
                raise
            return None
        foreign = [each["name"] for each in listed if not re.fullmatch(group.own, each["id"])]
        return f"it holds {', '.join(foreign[:10])}, which the provider did not make." if foreign else None

    def _vacate(self, group: Group, held: dict[str, Any] | None, cause: str) -> None:
        """Our VM takes every billed part with it. The Go provider's leaves its disk and its address."""
        left, by_go = [], not tables.record_from(tags_of(held or {}))
        billed = (group.machine, group.disk, group.address) if by_go else (group.machine,)
        for path in group.parts:
            name = path.rpartition("/")[2]
            try:
                self._api.finish(self._api.call(f"Deleting {name}", "DELETE", path))
            except CallError as error:
                if isinstance(error, Transient) or (path in billed and error.code not in azure.MISSING):
                    error.detail = f"{error.detail} The group cannot be deleted instead: {cause}".strip()
                    raise
                left += [] if error.code in azure.MISSING else [error.summary]
        if held:
            removal.revoke(self._api, group)
            tags = {key: value for key, value in tags_of(held).items() if not key.startswith(tables.RESERVED)}
            self._put(group.path, {"location": held["location"], "tags": tags | {VACATED: "true"}})
        detail = " ".join(["The machine was deleted. Delete the group once nothing in it is needed.", *left])
        self.ctx.warn(f"The resource group {group.name} stays: {cause}", detail)

    def _delete_group(self, group: Group, held: dict[str, Any] | None) -> None:
        """Watches the group itself, since the machine may have started a deletion too."""
        sent: list[Reply] = []

        def order() -> bool:
            # Azure gives a deletion up if a part resists, as an interface does for minutes after a failed launch.
            if len(sent) == DELETE_ATTEMPTS:
                self._api.finish(sent[-1])  # raises its reason
                sent.clear()
            try:
                sent.append(self._api.call(f"Deleting the resource group {group.name}", "DELETE", group.path))
            except CallError as error:
                if error.code not in ("ResourceGroupNotFound", "ResourceGroupBeingDeleted"):
                    raise
                return error.code != "ResourceGroupNotFound"
            return True

        def at_rest() -> bool | None:
            """Whether it is still there."""
            now = self._read_group(group)
            return None if now and is_deleting(now) else bool(now)

        if not is_deleting(held or {}) and not order() and not held:
            raise NotFound(f"Azure has no resource group {group.name}.")
        for _ in self.ctx.poll(what := f"the resource group {group.name} to go"):
            if not self.ctx.until(what, at_rest):
                return
            order()

    def _read_group(self, group: Group) -> dict[str, Any] | None:
        return self._api.find(f"Reading the resource group {group.name}", group.path)

    def _address(self, group: Group) -> str | None:
        if public := self._api.find("Reading the VM's address", group.address):
            held = public.get("properties", {}).get("ipAddress")
        else:
            interface = self._api.find("Reading the VM's interface", group.interface) or {}
            configurations = interface.get("properties", {}).get("ipConfigurations") or [{}]
            held = configurations[0].get("properties", {}).get("privateIPAddress")
        return str(held) if held else None

    def _start(self, doing: str, path: str, body: Mapping[str, object]) -> Reply:
        """A replica may not know the new group yet."""
        return self.ctx.retry(
            lambda: self._api.call(doing, "PUT", path, body),
            on=CallError,
            when=lambda error: error.code in azure.MISSING,
            seconds=self.ctx.youth,
        )

    def _put(self, path: str, body: Mapping[str, object]) -> None:
        self._api.finish(self._start(f"Creating {'/'.join(path.split('/')[-2:])}", path, body))

    def _place(self, spec: Spec, boot: Boot, common: Mapping[str, object], right: removal.Removal) -> None:
        group, zones = Group(spec.id, self._api.subscription), list(ZONES)
        disk_gb = max(spec.disk_gb, choices.GPU_IMAGE_GB if choices.image(spec) == choices.GPU_IMAGE else 0)
        reasons: dict[str, str] = {}
        while zones:
            for path, body in parts.interface(group, spec.azure_subnet_id).items():  # a failed VM takes them with it
                self._put(path, {**common, **body})
            try:
                body = {**common, **parts.machine(group, spec, boot, zones[0], disk_gb)}
                started = self._start(f"Creating virtualMachines/{spec.id}", group.machine, body)
                right.grant(started.json)
                self._api.finish(started)
                return
            except CallError as error:
                least = re.search(r"disk in the VM image: (\d+) GB", error.message)
                if least and int(least[1]) > disk_gb:
                    disk_gb = int(least[1])
                elif any(code in error.code for code in _ZONE_FAILURES):
                    zone = zones.pop(0)
                    reasons[f"zone {zone}" if zone else str(common["location"])] = f"{error.message} ({error.code})"
                    if error.code == "LocationNotSupportAvailabilityZones":
                        break
                else:
                    raise
            if zones:  # a VM that failed stays, and its zone cannot change
                self._api.finish(self._api.call("Deleting the VM that failed", "DELETE", group.machine))
        raise no_zone(choices.size(spec), reasons)
