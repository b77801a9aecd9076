"""Machines on EC2. One that powers off is terminated, so that it needs no identity to remove itself."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from resources.clients import Clients
from resources.clients.aws import Aws, Service
from resources.runner.clouds import Backend, Boot, Found, Making, Marks, Ref, Sighting, Spec, sightings, tables
from resources.runner.clouds.aws import choices, images, instances, key_pairs, network, survey
from resources.runner.clouds.aws.instances import PHASES, Instance
from resources.runner.clouds.aws.network import DENIED, NotVisibleYet, Subnet
from tfplugin import (
    ApiError,
    Context,
    IdentityMismatchError,
    NotFoundError,
    OperationTimeoutError,
    ProviderError,
    RetryableError,
    log,
)

USER_DATA_LIMIT, METADATA_LIMIT = 16384, 39
LAG_SECONDS = 300
"""For how long AWS advises to ask again for an instance that was just launched."""
PROFILE_SECONDS = 120
"""For how long EC2 may not know an instance profile, a group or a key pair that was just made."""

_ZONE_FAILURES = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
)
_PROBE = (
    "curl -fsm9 --noproxy '*' -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 1' "
    '"${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest/api/token"'
)
_NOT_YET = "InvalidGroup.NotFound|InvalidKeyPair.NotFound|Invalid IAM Instance Profile|has no associated IAM Roles"


class AwsBackend(Backend):
    place = "AWS account"

    def __init__(self, clients: Clients, ctx: Context[Any]) -> None:
        super().__init__(clients, ctx)
        self._vpc: str | None = None
        """That in which this create may have made the shared group."""

    def here(self, ref: Ref) -> str:
        return self._ec2(ref.region).account()

    @classmethod
    def lag(cls, ref: Ref) -> float | None:
        return LAG_SECONDS if ref.instance else None

    @classmethod
    def scope(cls, region: str) -> str:
        return choices.place(region)[0]

    @classmethod
    def is_same_region(cls, one: str, other: str) -> bool:
        return cls.scope(one) == cls.scope(other)

    def check(self, spec: Spec, script: str) -> None:
        choices.place(spec.region)
        kind = choices.instance_type(spec)
        _check_metadata(spec.metadata)
        tables.check_size(len(_user_data(script)), USER_DATA_LIMIT, "EC2")
        if not re.fullmatch(r"(arn:[\w-]+:iam::\d{12}:instance-profile/\S+|[\w+=,.@-]*)", spec.permission_set):
            summary = f"instance_permission_set {spec.permission_set[:200]!r} is not an instance profile's ARN or name."
            raise ProviderError(
                summary, "A role is not enough: put it in an instance profile.", at="instance_permission_set"
            )
        if spec.forward_credentials:
            self.ctx.warn(
                "On AWS a machine removes itself without keys, so none are forwarded.", at="forward_credentials"
            )
        if spec.hide_from == "root" and spec.permission_set:
            self.ctx.warn(
                "For an hour after the launch, a job can read GitHub's registration token and register other runners.",
                "EC2 serves the user data together with the instance profile's keys. Set single = true, which needs no "
                "such token, or remove instance_permission_set and let jobs sign in to AWS with OIDC.",
                at="instance_permission_set",
            )
        tables.warn_of_other_gpu(self.ctx, spec, choices.gpu_of(kind))
        if kind.startswith(("g6f.", "gr6f.")):  # a part of a GPU needs the GRID driver
            tables.warn_of_default_image(self.ctx, spec)

    def check_launch(self, spec: Spec) -> None:
        ec2, kind, zone = self._ec2(spec.region), choices.instance_type(spec), choices.place(spec.region)[1]
        if "image" not in spec.unknown:
            images.choose(ec2, spec.image, kind)
        if "aws_subnet_id" in spec.unknown or ("aws_security_group" in spec.unknown and not spec.aws_subnet_id):
            network.offering_zones(ec2, kind, [zone] if zone else [])
        else:
            network.choose(ec2, spec, zone, kind)

    def check_rights(self, spec: Spec, old: Ref | None) -> None:
        """A dry run needs an instance that exists, since a policy may depend on its tags."""
        if self.user_data_probe(spec) and old and old.instance and self.is_same_region(old.region, spec.region):
            with contextlib.suppress(ApiError):  # a dry run that passes is one, too
                instances.close_metadata(self._ec2(spec.region), old.instance, DryRun=True)

    def user_data_probe(self, spec: Spec) -> str:
        """User data cannot be changed while the instance runs, so the whole metadata service is turned off."""
        return _PROBE if spec.hide_from == "root" and not spec.permission_set else ""

    def hide_user_data(self, ref: Ref, spec: Spec) -> None:
        if self.user_data_probe(spec):
            instances.close_metadata(self._ec2(ref.region), ref.instance)

    def is_arm(self, spec: Spec) -> bool:
        return choices.architecture(choices.instance_type(spec)) == "arm64"

    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        ec2, kind = self._ec2(spec.region), choices.instance_type(spec)
        image = images.choose(ec2, spec.image, kind)
        subnets, group = network.choose(ec2, spec, choices.place(spec.region)[1], kind)
        request = _request(spec, boot, kind, image)
        making.begin()
        key_pairs.acquire(ec2, spec.id, boot.ssh_public)
        self._vpc = None if group else subnets[0].vpc
        reasons = []
        for subnet in subnets:
            answer = _launch(ec2, making, request, subnet, group, spec.opens_ssh)
            if not isinstance(answer, ApiError):
                break
            reasons.append(f"{subnet.zone}: {answer.api_message} ({answer.api_code})")
        else:
            summary = f"No zone could start {'spot ' * spec.spot}{kind}. {' '.join(reasons)}"
            raise ProviderError(summary, "Try again later, or choose another type or region.")
        making.accepted(answer["InstanceId"], answer["OwnerId"])

        def has_started() -> bool | None:
            return (
                any(each["State"]["Name"] != "pending" for each in instances.by_id(ec2, answer["InstanceId"])) or None
            )

        self.ctx.wait_until(f"{spec.id} to start", has_started)
        # The instance has its copy of the key. Now nothing stays behind when it ends by itself.
        ec2.call("delete_key_pair", KeyName=spec.id)

    def find(self, ref: Ref) -> Found:
        held, namesake = self._held(ref)
        instance = max(held, key=lambda each: (each["State"]["Name"] in PHASES, each["LaunchTime"]), default=None)
        phase = PHASES.get(instance["State"]["Name"], "ended") if instance else "ended"
        if namesake:
            self.ctx.warn(namesake.summary, namesake.detail)
        elif phase == "ended" and key_pairs.exists(self._ec2(ref.region), ref.id):
            phase = "remains"
        if not instance:
            if phase == "ended":
                raise NotFoundError(f"There is no instance {ref.id} in {ref.region}.")
            return Found(phase, reason="The instance is gone, but its key pair is not.", missing=True)
        return Found(
            phase,
            instance.get("PublicIpAddress") or instance.get("PrivateIpAddress"),
            instance["LaunchTime"].strftime("%Y-%m-%dT%H:%M:%SZ"),
            instance.get("StateReason", {}).get("Message", ""),
            instances.marks(instance),
            instance["OwnerId"],
        )

    def console(self, ref: Ref) -> str | None:
        for latest in (True, False):  # only Nitro types have the live console
            try:
                answer = self._ec2(ref.region).once("get_console_output", InstanceId=ref.instance, Latest=latest)
                return str(answer.get("Output") or "")
            except ApiError as error:
                if error.api_code in DENIED:
                    return None
                if isinstance(error, RetryableError):
                    raise
        return ""

    def delete(self, ref: Ref) -> None:
        ec2, (held, namesake) = self._ec2(ref.region), self._held(ref)
        # The id works at once, when no listing shows the instance yet.
        ids = [each["InstanceId"] for each in instances.alive(held)] if held else [ref.instance] * bool(ref.instance)
        accepted = bool(ids) and instances.terminate(ec2, ids)
        if namesake:
            self.ctx.warn(namesake.summary, namesake.detail)
        else:
            ec2.call("delete_key_pair", KeyName=ref.id)

        def terminated() -> bool | None:
            now = instances.by_id(ec2, *ids)
            return None if instances.alive(now) or not (now or held or patient()) else True

        patient = self.ctx.grace_period(LAG_SECONDS / 10)
        try:
            if accepted:
                self.ctx.wait_until(f"{ref.id} to be terminated", terminated)
        except OperationTimeoutError:  # large types take long, but EC2 has accepted the order and bills no more
            detail = "Its subnet and security group are in use until it is gone."
            self.ctx.warn(f"{ref.id} is still shutting down.", detail)
            return
        vpcs = {each.get("VpcId") for each in held if network.may_share_group(each)}
        for vpc in vpcs | ({self._vpc} if self._vpc else set()):
            network.release_group(ec2, vpc)
        if not accepted and (ids or not held):
            raise NotFoundError(f"There is no instance {ref.id} in {ref.region}.")

    def search(self, machine_id: str) -> str | None:
        has_variables = any(name.startswith("AWS_") for name in os.environ)
        if not (self._named_region() or has_variables or self.clients.get(Aws).setting("profile")):
            return None
        likely = self._likely_regions()
        for region in likely:
            if self._holds(region, machine_id, certain=region == likely[0]):
                return region
        with contextlib.suppress(ApiError):  # the Go provider's policy does not allow this call
            for region in self._enabled_regions():
                if region not in likely and self._holds(region, machine_id, certain=False):
                    return region
        return None

    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        yield from survey.survey(self._ec2(region), choices.place(region)[1], only)

    def every_region(self) -> list[str]:
        try:
            return self._enabled_regions()
        except ApiError as error:
            if error.api_code not in DENIED:
                raise
        likely = self._likely_regions()
        self.ctx.warn(f"Only {', '.join(likely)} are covered.", "To cover every region, allow ec2:DescribeRegions.")
        return likely

    def warn_of_leftovers(self, region: str, listed: Collection[str]) -> None:
        ec2 = self._ec2(region)
        if left := [each for each in key_pairs.names(ec2) if sightings.has_check_digits(each) and each not in listed]:
            self.ctx.warn(
                f"These key pairs in {ec2.region} have no machine: {', '.join(sorted(left))}.",
                "They cost nothing. Unless a create is under way, remove them with `aws ec2 delete-key-pair`.",
            )

    def _named_region(self) -> str:
        with contextlib.suppress(ProviderError):
            return self.clients.get(Aws).named_region
        return ""

    def _likely_regions(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self._named_region(), *choices.REGIONS.values()])))

    def _enabled_regions(self) -> list[str]:
        listed = self._ec2(self._likely_regions()[0]).call("describe_regions")["Regions"]
        return sorted(each["RegionName"] for each in listed if each.get("OptInStatus") != "not-opted-in")

    def _holds(self, region: str, machine_id: str, *, certain: bool) -> bool:
        """Unless `certain` that the region is open to the caller, a refusal counts as no."""
        try:
            return bool(instances.alive(instances.by_name(self._ec2(region), machine_id)))
        except ApiError as error:
            if certain or isinstance(error, RetryableError):
                raise
            log.debug("not searching %s: %s", region, error.summary)
            return False

    def _ec2(self, region: str) -> Service:
        return Service(self.clients.get(Aws), self.ctx, "ec2", choices.place(region)[0])

    def _held(self, ref: Ref) -> tuple[list[Instance], IdentityMismatchError | None]:
        """This machine's instances, and whether another has its name now. Raises if that is all there is."""
        ec2, namesake = self._ec2(ref.region), None
        held = instances.by_id(ec2, ref.instance) if ref.instance else []
        for each in () if instances.alive(held) else instances.by_name(ec2, ref.id):
            try:
                ref.claim(instances.marks(each))
                held += [each] * (each["InstanceId"] != ref.instance or not held)
            except IdentityMismatchError as other:
                namesake = other if instances.alive([each]) else namesake
        if not held and ref.account:  # before a key pair is taken for this machine's
            ref.claim(Marks(place=self.here(ref)))
        if namesake and not held:
            raise namesake
        return held, None if instances.alive(held) else namesake


def _launch(
    ec2: Service, making: Making, request: dict[str, Any], subnet: Subnet, group: str | None, ssh: bool
) -> Instance | ApiError:
    """Gives the refusal if another zone may do."""

    def attempt() -> Instance | ApiError:
        # With one token, EC2 starts one instance however often the request is sent. So a refusal is certain.
        token, groups = os.urandom(16).hex(), [group or network.shared_group(ec2, subnet.vpc, ssh=ssh)]
        own: dict[str, Any] = {"SubnetId": subnet.id, "SecurityGroupIds": groups}
        if subnet.needs_address:  # only an interface can ask for one, and it then names the subnet and the groups
            interface = {"DeviceIndex": 0, "SubnetId": subnet.id, "Groups": groups, "DeleteOnTermination": True}
            own = {"NetworkInterfaces": [interface | {"AssociatePublicIpAddress": True}]}

        def send() -> Instance | ApiError:
            try:
                return instances.of([ec2.once("run_instances", **request, **own, ClientToken=token)])[0]
            except ApiError as error:
                if error.api_code in _ZONE_FAILURES or re.search(_NOT_YET, error.summary):  # some have the status 500
                    return error
                raise

        def find() -> Instance | None:
            named = instances.by_name(ec2, request["KeyName"])
            return next((each for each in named if each.get("ClientToken") == token), None)

        answer = making.once(send, find)
        if isinstance(answer, ApiError) and answer.api_code not in _ZONE_FAILURES:
            raise NotVisibleYet(answer.summary) from answer
        return answer

    return ec2.ctx.retry(attempt, on=NotVisibleYet, seconds=PROFILE_SECONDS)


def _user_data(script: str) -> bytes:
    """cloud-init unpacks gzip. What fits stays plain, for images that lack cloud-init."""
    if len(data := script.encode()) <= USER_DATA_LIMIT:
        return data
    import gzip

    return gzip.compress(data, mtime=0)


def _check_metadata(metadata: Mapping[str, str]) -> None:
    if len(metadata) > METADATA_LIMIT:
        raise ProviderError(f"metadata has {len(metadata)} keys, and EC2 has room for {METADATA_LIMIT}.", at="metadata")
    for key, value in metadata.items():
        if key == "Id" or key.lower().startswith("aws:"):
            raise ProviderError(f"The metadata key {key!r} is reserved on AWS: rename it.", at="metadata")
        if not 0 < len(key) <= 128 or len(value) > 256:
            summary = f"The metadata entry {key[:40]!r} is no EC2 tag: keys have 1 to 128 characters, values 0 to 256."
            raise ProviderError(summary, at="metadata")


def _request(spec: Spec, boot: Boot, kind: str, image: dict[str, Any]) -> dict[str, Any]:
    tags = {"Name": spec.id, **spec.metadata, "Id": spec.id, **({tables.EXPIRES: boot.expires} if boot.expires else {})}
    own = tables.record_tags(boot.record) | sightings.seal(spec.id, boot.record)
    tagged = {"instance": tables.with_room(tags | own), "volume": tags}
    request = {
        "ImageId": image["ImageId"],
        "InstanceType": kind,
        "MinCount": 1,
        "MaxCount": 1,
        "KeyName": spec.id,
        "UserData": _user_data(boot.script),
        "BlockDeviceMappings": images.disks(image, spec.disk_gb),
        "InstanceInitiatedShutdownBehavior": "terminate" if spec.removes_itself or spec.spot else "stop",
        # The second hop lets containers in. They need that for a profile's keys, and else gain only the user data.
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2 if spec.permission_set else 1},
        "TagSpecifications": [
            {"ResourceType": part, "Tags": [{"Key": key, "Value": value} for key, value in each.items()]}
            for part, each in tagged.items()
        ],
    }
    if profile := spec.permission_set:
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    if spec.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        price = {} if spec.spot_price is None else {"MaxPrice": f"{spec.spot_price:f}"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options | price}
    return request
