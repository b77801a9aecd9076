"""The interface between the two handlers and a cloud, and the lookup of its four implementations.

A create runs `check`, `create`, then `look` and `console` until the machine is ready. If any of that
fails or is interrupted after `Making.begin`, it runs `delete`. A plan runs `teardown` and `check`. A replacement
also runs `check_launch` in its plan, and that and `check_rights` before it deletes the old machine.

A plan imports the backend's module, so that module loads no SDK at its top.
Failures are Problems whose *summary* holds the cause, because CML shows nothing else.
"""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from resources.clients import Clients
from tfplugin import Context, NotFoundError, ProviderError, Scope

T = TypeVar("T")

_BACKENDS = {"aws": "AwsBackend", "azure": "AzureBackend", "gcp": "GcpBackend", "kubernetes": "KubernetesBackend"}
CLOUDS = tuple(_BACKENDS)
DEFAULT_DISK_GB = 35
EVERYWHERE = "*"
"""In the place of a region: all of them."""

Phase = Literal["starting", "running", "stopped", "remains", "ended", "failed"]
Role = Literal["runner", "machine", "unknown"]


class Marks(NamedTuple):
    """What a cloud shows that tells a machine from another of the same id. Empty where it shows nothing."""

    instance: str = ""
    """The cloud's own id."""
    created: str | None = None
    """RFC 3339. Not the time of a start, which changes."""
    record: str = ""
    """`Boot.record`. Empty for a machine of the Go provider."""
    place: str = ""
    """As `Backend.here` writes it, if the machine was looked for where the credentials lead."""
    request: str = ""
    """The create that made the machine, on a cloud where a second create can replace the record."""


class Ref(NamedTuple):
    """All that is needed to find a machine, whether this provider or the Go provider made it."""

    id: str
    """Names the machine and its parts. New ones are DNS labels of up to 50 characters; old ones are opaque."""
    region: str
    """Generic (`us-west`) or native, trimmed, lower case and never empty. After an import, what `search` gave."""
    account: str = ""
    """`Found.account`. This and the next two are empty if the state does not say."""
    cluster: str = ""
    instance: str = ""
    claim: Callable[[Marks], None] = lambda marks: None
    """Raises unless these are this machine's. A backend calls it before it shows, or deletes, what it found."""


class Spec(NamedTuple):
    """The machine to make. Text is trimmed, and "" means unset.

    In a plan `id` is a stand-in of the greatest length. An `image`, `metadata`, subnet, security group or
    node selector that is not known yet is empty then; `check` runs again at the apply.
    """

    id: str
    region: str = "us-west"
    runner: bool = False
    """A runner must be able to remove itself. So must a plain machine whose `max_lifetime` the cloud cannot enforce."""
    repo: str = ""
    """A runner's repository."""
    hide_from: Literal["nobody", "containers", "root"] = "nobody"
    """Which jobs must not read the user data, because a credential in it reaches beyond this runner."""
    instance_type: str = "m"
    """Generic and lower case (`m`, or `m+t4` if so written), else as the user wrote it. See `tables.choose`."""
    instance_gpu: str = ""
    """Lower case; `tesla` has become `v100`. Empty if `instance_type` is generic and names the GPU itself."""
    image: str = ""
    disk_gb: int = DEFAULT_DISK_GB
    """To be raised to the image's minimum."""
    spot: bool = False
    spot_price: float | None = None
    """None for the user's -1."""
    permission_set: str = ""
    metadata: Mapping[str, str] = {}
    """The user's tags or labels, with the provider's `default_tags`. A null value has become ""."""
    max_lifetime: int | None = None
    """Seconds from the launch."""
    forward_credentials: bool = False
    """The user lets the machine hold the caller's keys, in order to remove itself."""
    manual_removal: bool = False
    """The user will remove the machine, if it cannot do so itself."""
    opens_ssh: bool = True
    """Whether port 22 is open, where the network is muster's own."""
    aws_security_group: str = ""
    aws_subnet_id: str = ""
    azure_subnet_id: str = ""
    gcp_subnet_id: str = ""
    node_selector: Mapping[str, str] = {}
    pod_labels: Mapping[str, str] = {}
    pod_annotations: Mapping[str, str] = {}
    tolerations: Sequence[Mapping[str, Any]] = ()
    unknown: Sequence[str] = ()
    """In a plan: the arguments that are empty here only because their values are not known yet."""

    @property
    def removes_itself(self) -> bool:
        return self.runner or self.max_lifetime is not None

    @property
    def needs_right(self) -> bool:
        """Whether the backend must see to it that the machine's identity may delete the machine."""
        return self.removes_itself and not (self.forward_credentials or self.manual_removal)


class Boot(NamedTuple):
    """What the machine is given. Never log it."""

    script: str
    """The whole user data, or in a container the text for `bash`. On a VM it holds the runner's credential."""
    secrets: Mapping[str, str] = {}
    """Only for a container: environment variables, to be kept in a Secret that the Job owns."""
    ssh_public: str = ""
    """One OpenSSH line, without a line end, for the user `ubuntu`. Generated keys are Ed25519."""
    record: str = ""
    """Up to 2,000 ASCII characters, none secret, from which an import recovers the arguments. Keep it with
    the machine (an annotation, a metadata key, `tables.record_tags`) and return it in `Marks.record`."""
    expires: str = ""
    """With `max_lifetime`: the RFC 3339 time of its end, to be tagged as `tables.EXPIRES` for sweepers."""


class Found(NamedTuple):
    phase: Phase
    """- starting: on its way, as is a pod that waits for a node.
    - running: the VM runs, or the pod is Ready.
    - stopped: powered off but still there. It stays in the state; a runner is then replaced.
    - remains: the machine is gone, but parts that cost money, such as a pod's sidecar, are not. It stays in the
      state, and is replaced.
    - ended: finished or being deleted, and nothing will be left. It leaves the state.
    - failed: only in a create: it runs, but the cloud could not make it usable.
    The last four fail a create at once, unless the log shows that the runner was ready.
    """
    ip: str | None = None
    """The public address, else the private one."""
    launch_time: str | None = None
    """RFC 3339."""
    reason: str = ""
    """The cloud's words for why it ended, or for what it still waits for. Shown on a failure or a timeout."""
    marks: Marks = Marks()
    account: str = ""
    """The account, subscription or project, or the cluster's address and the namespace."""
    cluster: str = ""
    missing: bool = False
    """Only parts were seen. While the machine is young, that may be a stale answer."""


class Sighting(NamedTuple):
    """A machine as a survey shows it. Anyone who may tag it can have written its texts."""

    id: str
    region: str
    """The cloud's own name (on GCP the zone, on Kubernetes the one asked for): `CLOUD/REGION/ID` imports it."""
    maker: Literal["muster", "go"]
    role: Role
    """Unknown with a `doubt`, and for the Go provider's on AWS and Azure, where only the user data tells."""
    phase: Phase
    """Never `ended`: a finished Job is `stopped`, though a read takes it for gone. On Azure, a VM that could not be
    made is `failed` and a group without a VM `remains`; a create that is under way passes through both."""
    instance_type: str
    """The cloud's own name. On Kubernetes, the container's limits."""
    launch_time: str | None
    """RFC 3339 in UTC, as is the next."""
    expires: str | None
    metadata: Mapping[str, str]
    """Its tags, labels or annotations, less those of the providers."""
    marks: Marks
    """As `find` gives them."""
    account: str
    """`Found.account`."""
    doubt: str = ""
    """Why `marks.record` proves nothing: it is damaged, or came from another machine. That one may have this `id`."""


class Making(Protocol):
    """How a create tells the state what it has done."""

    def begin(self, account: str = "", cluster: str = "") -> None:
        """Call this right before the first request that may leave something. It raises Cancelled after Ctrl-C."""

    def once(self, send: Callable[[], T], find: Callable[[], T | None] | None = None) -> T:
        """`Context.once`, for a request that the cloud will not carry out twice."""

    def accepted(self, instance: str = "", account: str = "") -> None:
        """Something exists now, whatever the cloud lists."""


class Taken(ProviderError):
    """Another create has won the race for this id. Nothing of that name may be deleted."""

    def __init__(self, machine_id: str) -> None:
        summary = f"Another apply is creating a machine with the id {machine_id}, or has just done so."
        super().__init__(summary, "That machine was not changed. Import it, or choose another id.", at="id")


class _Missing(ProviderError):
    pass


class Backend(ABC):
    """One cloud, for one operation. Making one contacts nothing."""

    place: ClassVar[str]
    """What `Found.account` is."""
    container: ClassVar[bool] = False
    """The script runs as a container's command: no systemd, no teardown, secrets apart in `Boot.secrets`."""
    native_deadline: ClassVar[bool] = False
    """The cloud itself enforces `max_lifetime`. If not, even a plain machine gets a timer that runs `teardown`,
    and its `Boot.script` is a multipart document for cloud-init."""
    removal_seconds: ClassVar[int | None] = 0
    """For how long the machine repeats `teardown` before it powers off. None where powering off saves nothing."""
    poll_seconds: ClassVar[float] = 5
    """The longest pause between two looks at a new machine."""

    def __init__(self, clients: Clients, ctx: Context[Any]) -> None:
        self.clients, self.ctx = clients, ctx

    @classmethod
    def home(cls, ref: Ref) -> Scope:
        return Scope(cls.place, ref.account or None)

    def here(self, ref: Ref) -> str:
        """A backend that can name the place in its calls looks only at home."""
        return ref.account

    @classmethod
    def lag(cls, ref: Ref) -> float | None:
        """See `Resource.lag`. None for the usual time."""
        return None

    @classmethod
    def scope(cls, region: str) -> str:
        """Within what a machine's id must be unique, apart from the account."""
        return ""

    @classmethod
    def is_same_region(cls, one: str, other: str) -> bool:
        """Whether a machine that was found in the `Ref.region` `one` is also found in `other`."""
        return True

    @classmethod
    def with_default_tags(cls, own: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
        """`default_tags` follow AWS's rules, so another cloud respells them. A machine's own tags win."""
        return {**defaults, **own}

    @abstractmethod
    def check(self, spec: Spec, script: str) -> None:
        """Refuse a new machine (Problem with `at=` the attribute) or warn about it (`ctx.warn`).

        Offline and cheap: types, retired types, the forms of image and permission set, metadata, and
        whether `script` (as large as `Boot.script` with its secrets) fits.
        """

    @abstractmethod
    def check_launch(self, spec: Spec) -> None:
        """Ask the cloud whether it has the type, the image and the network, and raise Problem if not. Only reads."""

    def check_rights(self, spec: Spec, old: Ref | None) -> None:  # noqa: B027
        """Raise Problem if the caller could not launch the machine. May make what all machines share.

        `old` is the machine to be replaced, if that is on this cloud.
        """

    @abstractmethod
    def is_arm(self, spec: Spec) -> bool:
        """Offline and cheap."""

    def teardown(self, spec: Spec) -> str:
        """Bash by which the machine removes itself; "" if it need not, or has no means to. Offline and cheap.

        It runs as root in a shell of its own, perhaps before any package is installed (count on curl,
        python3 and openssl), with `credentials` in its environment.
        """
        return ""

    def credentials(self, spec: Spec) -> Mapping[str, str]:
        """The caller's keys as environment variables for `teardown`. Jobs do not inherit them.

        Called only at the apply, and only if `spec.forward_credentials`. Empty if the cloud needs none.
        """
        return {}

    def user_data_probe(self, spec: Spec) -> str:
        """Bash that succeeds on the machine until `hide_user_data` has taken effect. Empty if that does nothing."""
        return ""

    def hide_user_data(self, ref: Ref, spec: Spec) -> None:  # noqa: B027
        """Stop the metadata service from serving the user data, which the machine has read. See `Spec.hide_from`."""

    def require_free(self, ref: Ref) -> None:
        """Before a create with an id that the user chose."""
        with contextlib.suppress(NotFoundError):
            if self.find(ref).phase != "ended":
                raise ProviderError(f"A machine with the id {ref.id} exists: import it, or choose another id.", at="id")

    @abstractmethod
    def create(self, spec: Spec, boot: Boot, making: Making) -> None:
        """Start the machine, trying each zone, and return once the cloud has accepted it. Do not clean up."""

    @abstractmethod
    def find(self, ref: Ref) -> Found:
        """Raises NotFound if nothing is left."""

    def look(self, ref: Ref) -> Found:
        """`find`, and again while the machine is too young to count as `missing`."""

        found = Found("remains")

        def attempt() -> None:
            nonlocal found
            found = self.find(ref)
            if found.missing:
                raise _Missing(found.reason)

        with contextlib.suppress(_Missing):
            self.ctx.retry(attempt, on=_Missing, seconds=self.ctx.consistency_remaining)
        return found

    @abstractmethod
    def console(self, ref: Ref) -> str | None:
        """The serial console or pod log so far (its last 64 KB will do), also after the end if it can be had.

        "" while there is none yet. None if the caller may not read it, which is no failure.
        """

    @abstractmethod
    def delete(self, ref: Ref) -> None:
        """Remove every part, be it of a partial create or of the Go provider's making, and wait until it is gone.

        Shared networks and firewalls stay. Raises NotFound, once the parts are gone, if the cloud neither
        showed the machine nor took an order to delete it.
        """

    @abstractmethod
    def search(self, machine_id: str) -> str | None:
        """For an import by bare id: the `Ref.region` in which this machine is, or None.

        Return None at once, and probe no metadata service, if the environment has no credentials for this cloud.
        """

    @abstractmethod
    def survey(self, region: str, only: str = "") -> Iterator[Sighting]:
        """What muster or the Go provider made in a `Ref.region`, or in the context's namespace, and has not ended.

        Pages are fetched no sooner than they are needed. `only` is one id, which is then asked for by name.
        """

    def every_region(self) -> list[str]:
        """The regions to survey in order to cover the account. EVERYWHERE, if one survey can do that."""
        return [EVERYWHERE]

    def warn_of_leftovers(self, region: str, listed: Collection[str]) -> None:  # noqa: B027
        """Name the parts in a region that have no record, and belong to none of the listed machines."""


def backend(cloud: str) -> type[Backend]:
    """For one of CLOUDS."""
    kind: type[Backend] = getattr(importlib.import_module(f"{__name__}.{cloud}.backend"), _BACKENDS[cloud])
    return kind
