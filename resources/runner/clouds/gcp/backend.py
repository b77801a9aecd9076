"""Machines on Compute Engine: one instance each, in a shared network behind a shared firewall rule."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from resources.clients import gcp
from resources.runner.clouds import EVERYWHERE, Backend, Boot, Found, Making, Ref, Sighting, Spec, sightings, tables
from resources.runner.clouds.gcp import choices, removal, shared, survey
from resources.runner.clouds.gcp.choices import CLOUD
from resources.runner.clouds.rest import check_denied, no_zone, snippet, utc
from tfplugin import ApiError, NotFoundError, ProviderError, log

SCRIPT_BYTES, CONSOLE_BYTES = 256 * 1024, 64 * 1024
SHORTEST_LIFE, LONGEST_LIFE = 30, 120 * 24 * 3600

_PREEMPTED = "UNSUPPORTED_OPERATION"
_STARTUP_SCRIPT = "startup-script"
_PROBE = (
    "curl -fsm9 --noproxy '*' -H 'Metadata-Flavor: Google' "
    f'"http://${{GCE_METADATA_HOST:-metadata.google.internal}}/computeMetadata/v1/instance/attributes/{_STARTUP_SCRIPT}"'
)
_ANOTHER_ZONE = rf"RESOURCE_POOL_EXHAUSTED|STOCKOUT|{_PREEMPTED}|does not exist in zone|acceleratorTypes/.*not found"


class GcpBackend(Backend):
    place = "Google Cloud project"
    native_deadline = True
    removal_seconds = 420  # a new binding may take seven minutes to count

    _zone: str | None = None
    """Where the machine was made, or last seen."""
    _inserting: tuple[str, gcp.Started] | None = None

    @functools.cached_property
    def _api(self) -> gcp.Gcp:
        return gcp.Gcp(self.clients, self.ctx)

    @classmethod
    def scope(cls, region: str) -> str:
        return choices.zones(region)[0]

    @classmethod
    def is_same_region(cls, one: str, other: str) -> bool:
        return not set(choices.zones(one)).isdisjoint(choices.zones(other))

    @classmethod
    def with_default_tags(cls, own: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
        label = choices.label
        return {label(key if key[:1].isalpha() else f"tag_{key}"): label(it) for key, it in defaults.items()} | dict(
            own
        )

    def check(self, spec: Spec, script: str) -> None:
        choices.zones(spec.region)
        choices.image_paths(spec)
        choices.subnet_path(spec)
        choices.check_labels(spec.metadata)
        tables.check_size(len(script.encode()), SCRIPT_BYTES, CLOUD)
        if spec.spot_price is not None:
            raise ProviderError(f"{CLOUD} takes no bid for a Spot VM.", "Remove spot_price.", at="spot_price")
        if spec.max_lifetime is not None and not SHORTEST_LIFE <= spec.max_lifetime <= LONGEST_LIFE:
            raise ProviderError(f"{CLOUD} takes a lifetime from 30 seconds to 120 days.", at="max_lifetime")
        shape = choices.shape(spec)
        if shape.machine in choices.SPOT_ONLY and not spec.spot:
            hint = "Set spot = true, or use xl+h100."
            self.ctx.warn(f"{CLOUD} does not sell {shape.machine} on demand.", hint, at="spot")
        if shape.own_gpu and not tables.is_generic(spec.instance_type):
            named = spec._replace(
                instance_gpu=spec.instance_type.partition("+")[2].partition("*")[0] or spec.instance_gpu
            )
            tables.warn_of_other_gpu(self.ctx, named, shape.own_gpu)
        if shape.machine in choices.PART_OF_A_GPU:
            tables.warn_of_default_image(self.ctx, spec)
        removal.check(spec)

    def check_launch(self, spec: Spec) -> None:
        shape, zones = choices.shape(spec), choices.zones(spec.region)
        reasons = {}
        for zone in zones:
            if not (missing := self._missing(shape, zone, lambda denied: check_denied(self.ctx, denied))):
                break
            reasons[zone] = f"it does not offer {missing}"
        else:
            listed = "; ".join(f"{zone}: {reason}" for zone, reason in reasons.items())
            raise ProviderError(
                f"No zone has {shape.machine}. {listed}", "Choose another type or region.", at="instance_type"
            )
        if "image" not in spec.unknown:
            self._image(spec)
        if subnet := choices.subnet_path(spec):
            path = subnet if subnet.startswith("projects/") else f"projects/{self._api.project}/{subnet}"
            if shared.exists(self._api, "the subnet", path, lambda denied: check_denied(self.ctx, denied)) is False:
                raise ProviderError(f"{CLOUD} has no subnet {path}.", "Correct gcp_subnet_id.", at="gcp_subnet_id")

    def check_rights(self, spec: Spec, old: Ref | None) -> None:
        removal.Removal(self.clients, self.ctx, self._api, spec).arrange(choices.zones(spec.region)[0])

    def user_data_probe(self, spec: Spec) -> str:
        return _PROBE if spec.hide_from == "root" else ""

    def hide_user_data(self, ref: Ref, spec: Spec) -> None:
        """The script has installed its services, so a later boot does not need it."""

        def remove_script() -> None:
            if not (instance := self._locate(ref)):
                return
            held, path = instance["metadata"], f"{self._path(ref, str(self._zone))}/setMetadata"
            if (items := [each for each in held["items"] if each["key"] != _STARTUP_SCRIPT]) != held["items"]:
                body = {"fingerprint": held.get("fingerprint"), "items": items}
                self._api.run("Removing the startup script", "POST", path, body)

        if spec.hide_from != "nobody":
            self.ctx.retry(remove_script, on=ApiError, when=lambda error: error.status == 412)

    def is_arm(self, spec: Spec) -> bool:
        return choices.shape(spec).is_arm

    def teardown(self, spec: Spec) -> str:
        given = choices.account(spec.permission_set)
        account = "yes" * (given.reaches_compute if given else spec.needs_right)
        if not (spec.runner and (account or spec.forward_credentials)):
            return ""
        return snippet("gcp", api=gcp.endpoint(), name=spec.id, account=account)

    def credentials(self, spec: Spec) -> Mapping[str, str]:
        if not spec.runner:
            return {}
        key = gcp.own_key(self.clients)
        wanted = {name: key.get(name) for name in ("client_email", "private_key", "token_uri")}
        if key.get("type") != "service_account" or not all(wanted.values()):
            raise ProviderError(
                "Only a service account's key can be forwarded, and muster does not sign in as the owner of one.",
                "Other credentials may expire before the machine needs them. Use instance_permission_set instead.",
                at="forward_credentials",
            )
        return {f"GCP_{name.upper()}": str(value) for name, value in wanted.items()}

    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        image, right = self._image(spec), removal.Removal(self.clients, self.ctx, self._api, spec)
        reasons: dict[str, str] = {}
        interface = None
        for zone in choices.zones(spec.region):
            if missing := self._missing(choices.shape(spec), zone):
                reasons[zone] = f"it does not offer {missing}"
                continue
            if not interface:
                right.arrange(zone)
                interface = shared.interface(self._api, spec)
            making.begin(self._api.project)
            instance = _instance(spec, boot, zone, image, interface, right.account)
            try:
                right.launch(functools.partial(self._insert, making, zone, instance))
            except ApiError as error:
                if not re.search(_ANOTHER_ZONE, f"{error.api_code} {error.api_message}"):
                    raise
                if error.api_code == _PREEMPTED:  # that instance may have been made
                    self._remove(f"Deleting the instance {spec.id}", self._path(Ref(spec.id, zone), zone))
                reasons[zone] = f"{error.api_message} ({error.api_code})"
                continue
            right.grant(self._path(Ref(spec.id, zone), zone))
            return
        pinned = f"Use the region {spec.region.rpartition('-')[0]} to try all of its zones. "
        raise no_zone(choices.shape(spec).machine, reasons, pinned if spec.region in reasons else "")

    def find(self, ref: Ref) -> Found:
        self._sign_in_for(ref)
        if not (instance := self._locate(ref)):
            if self._old_firewalls(ref):
                return Found("remains", reason="The instance is gone, but its firewall rules are not.", missing=True)
            raise NotFoundError(f"{CLOUD} has no instance {ref.id}.")
        interface = (instance.get("networkInterfaces") or [{}])[0]
        return Found(
            survey.phase_of(instance),
            (interface.get("accessConfigs") or [{}])[0].get("natIP") or interface.get("networkIP"),
            utc(instance.get("creationTimestamp")),
            instance.get("statusMessage") or f"The instance is {instance['status']}.",
            survey.marks_of(instance),
            self._project(ref),
        )

    def console(self, ref: Ref) -> str | None:
        if not self._zone:
            return ""
        path = f"{self._path(ref, self._zone)}/serialPort"
        try:
            return str(self._api.once("Reading the serial port", path, start=f"-{CONSOLE_BYTES}").get("contents", ""))
        except ApiError as error:
            log.info("%s", error.summary)
            return None if gcp.is_forbidden(error) else ""

    def delete(self, ref: Ref) -> None:
        self._sign_in_for(ref)
        if inserting := self._inserting:  # until it ends, the instance cannot be deleted
            with contextlib.suppress(ApiError):
                self._finish(*inserting)
        instance = self._locate(ref)
        removed = bool(self._zone) and self._remove(f"Deleting the instance {ref.id}", self._path(ref, str(self._zone)))
        for path in self._old_firewalls(ref, likely=bool(instance and not survey.marks_of(instance).record)):
            self._remove(f"Deleting the firewall rule {path.rpartition('/')[2]}", path)
        if not removed:
            raise NotFoundError(f"{CLOUD} has no instance {ref.id}.")

    def search(self, machine_id: str) -> str | None:
        if not gcp.has_credentials():
            return None
        path = f"projects/{self._api.project}/aggregated/instances"
        for page in self._api.pages("Listing the instances", path, filter=f'name = "{machine_id}"'):
            for scope, held in page.get("items", {}).items():
                if any(instance["name"] == machine_id for instance in held.get("instances", [])):
                    return str(scope).removeprefix("zones/")
        return None

    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        if region == EVERYWHERE:
            yield from survey.of_project(self._api)
            return
        for zone in choices.zones(region):
            yield from survey.survey(self._api, zone, only)

    def _sign_in_for(self, ref: Ref) -> None:
        """A state that records no project is looked for where the Go provider's order of credentials leads."""
        if not (ref.account or self.ctx.importing or self.ctx.is_creating):
            self._api = gcp.Gcp(self.clients, self.ctx, go_order=True)

    def _project(self, ref: Ref) -> str:
        return ref.account or self._api.project

    def _path(self, ref: Ref, zone: str) -> str:
        return f"projects/{self._project(ref)}/zones/{zone}/instances/{ref.id}"

    def _locate(self, ref: Ref) -> dict[str, Any] | None:
        for zone in sorted(choices.zones(ref.region), key=lambda zone: zone != self._zone):
            if instance := self._api.find(f"Reading the instance {ref.id}", self._path(ref, zone)):
                ref.claim(survey.marks_of(instance))
                self._zone = zone
                return instance
        return None

    def _old_firewalls(self, ref: Ref, *, likely: bool = False) -> list[str]:
        """The two rules that the Go provider made for each machine. `likely` decides if the caller may not look."""
        paths = [f"projects/{self._project(ref)}/global/firewalls/{ref.id}-{way}" for way in ("ingress", "egress")]
        seen = {path: shared.exists(self._api, "a firewall rule", path) for path in paths}
        return [path for path, there in seen.items() if there or (there is None and likely)]

    def _remove(self, operation: str, path: str) -> bool:
        """Whether it was there."""
        try:
            self._api.run(operation, "DELETE", path)
        except ApiError as error:
            if not gcp.is_missing(error, path):
                raise
            return False
        return True

    def _insert(self, making: Making, zone: str, instance: dict[str, Any]) -> None:
        path = f"projects/{self._api.project}/zones/{zone}/instances"
        self._inserting = (
            zone,
            making.once(self._api.starter(f"Creating the instance in {zone}", "POST", path, instance)),
        )
        self._finish(*self._inserting)
        making.accepted()

    def _finish(self, zone: str, started: gcp.Started) -> None:
        self._api.finish(started)
        self._zone, self._inserting = zone, None

    def _image(self, spec: Spec) -> dict[str, Any]:
        paths = choices.image_paths(spec)
        for path in paths:
            if image := self._api.find("Reading the image", path):
                return image
        hint = "Correct image, or remove it for Ubuntu 24.04." if spec.image else "Set image."
        raise ProviderError(f"{CLOUD} has no image {spec.image or paths[0]}.", hint, at="image")

    def _missing(self, shape: choices.Shape, zone: str, denied: shared.Denied | None = None) -> str | None:
        for kind, name in (("machineTypes", shape.machine), ("acceleratorTypes", shape.accelerator)):
            path = f"projects/{self._api.project}/zones/{zone}/{kind}/{name}"
            if name and shared.exists(self._api, f"the type {name}", path, denied) is False:
                return name
        return None


def _instance(
    spec: Spec, boot: Boot, zone: str, image: dict[str, Any], interface: dict[str, Any], account: choices.Account | None
) -> dict[str, Any]:
    shape = choices.shape(spec)
    disk = {"sourceImage": image["selfLink"], "diskSizeGb": str(max(spec.disk_gb, int(image["diskSizeGb"])))}
    if shape.series in choices.PERSISTENT_DISK_SERIES:
        disk["diskType"] = f"zones/{zone}/diskTypes/pd-balanced"
    # Muster's own marks are metadata: labels would need a permission that the Go provider did not.
    items = {
        _STARTUP_SCRIPT: boot.script,
        "ssh-keys": boot.ssh_public and f"ubuntu:{boot.ssh_public}",
        tables.RECORD: boot.record,
        tables.EXPIRES: boot.expires,
        **sightings.seal(f"{zone}/{spec.id}", boot.record),
    }
    instance: dict[str, Any] = {
        "name": spec.id,
        "machineType": f"zones/{zone}/machineTypes/{shape.machine}",
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [interface],
        "tags": {"items": [*[shared.FIREWALL] * spec.opens_ssh, spec.id]},
        "scheduling": _scheduling(spec, shape),
        "metadata": {"items": [{"key": key, "value": value} for key, value in items.items() if value]},
    }
    if spec.metadata:
        instance["labels"] = dict(spec.metadata)
    if shape.accelerator:
        accelerator = f"zones/{zone}/acceleratorTypes/{shape.accelerator}"
        instance["guestAccelerators"] = [{"acceleratorType": accelerator, "acceleratorCount": shape.gpus}]
    if account:
        instance["serviceAccounts"] = [account._asdict()]
    return instance


def _scheduling(spec: Spec, shape: choices.Shape) -> dict[str, Any]:
    scheduling: dict[str, Any] = {}
    if spec.spot or shape.has_gpu:
        scheduling["onHostMaintenance"] = "TERMINATE"
    if spec.spot:
        scheduling |= {"provisioningModel": "SPOT", "automaticRestart": False, "instanceTerminationAction": "DELETE"}
    if spec.max_lifetime is not None:
        scheduling |= {"maxRunDuration": {"seconds": str(spec.max_lifetime)}, "instanceTerminationAction": "DELETE"}
    return scheduling
