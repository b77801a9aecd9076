"""The arguments that a runner and a plain machine share, and the Spec that a backend gets from them."""

from collections.abc import Mapping
from typing import Any, Literal

from resources.common.kube import names
from resources.runner.clouds import CLOUDS, DEFAULT_DISK_GB, Ref, Spec, backend, tables
from tfplugin import (
    ImportableModel,
    Model,
    ProviderError,
    arg,
    between,
    block,
    config_validator,
    known,
    output,
    seconds,
    suggest,
)

DEFAULT_REGION = "us-west"
RUNNER_LIFETIME = "168h"
"""Longer than the five days for which GitHub lets a job run."""
KEY_DOCS = {
    "ssh_private": "A private key without a passphrase, in PEM or OpenSSH format, for the user `ubuntu`. "
    "Default: a new Ed25519 key.",
    "ssh_private_wo": "As `ssh_private`, but kept out of the plan and the state. No key is then generated.",
}
_CLOUD_ALIASES = {"az": "azure", "k8s": "kubernetes"}
_WHERE = ("cloud_account", "kubernetes_cluster", "instance_id")
_GPU_ALIASES = {"tesla": "v100", "nogpu": ""}


def trimmed(text: str | None) -> str:
    return (text or "").strip().removeprefix("\ufeff").strip()


def cloud_name(text: str | None) -> str:
    name = trimmed(text).lower()
    name = _CLOUD_ALIASES.get(name, name)
    if name not in CLOUDS:
        cause = f"{name[:80]!r} is not a cloud" if name else "No cloud is set"
        raise ProviderError(f"{cause}: use one of {', '.join(CLOUDS)}.", suggest(name, CLOUDS))
    return name


def same_text(stored: str, other: str) -> bool:
    return trimmed(stored) == trimmed(other)


def same_secret(stored: str, other: str) -> bool:
    """Where the configuration has "", the Go provider stored the secret that it used instead."""
    return other.split() in ([], stored.split())


def _both_set(old: str | None, new: str | None) -> bool:
    """An import cannot read a secret, so that giving one later asks for no new machine."""
    return old is not None and bool(new)


def version_of(secret: str) -> Any:
    return arg(
        f"Raise it to get a machine that is made with the current `{secret}`, whose own change plans nothing.",
        default=None,
        requires_replace_if=lambda old, new: old is not None and new is not None,
        replace_doc="if it is from one number to another",
    )


def require_one_form(model: Model, name: str) -> None:
    if trimmed(getattr(model, name)) and trimmed(getattr(model, f"{name}_wo")):
        raise ProviderError(f"{name} is set too.", f"Remove {name}, which is stored in the state.", at=f"{name}_wo")


def _same_word(stored: str, other: str) -> bool:
    return same_text(stored.lower(), other.lower())


def _gpu_name(text: str | None) -> str:
    name = trimmed(text).lower()
    return _GPU_ALIASES.get(name, name)


def _filled(values: Mapping[str, str | None] | None) -> dict[str, str]:
    return {key: value or "" for key, value in (values or {}).items()}


def _same_map(stored: dict[str, str | None], other: dict[str, str | None]) -> bool:
    """The Go provider's state has a null element as "", or not at all."""
    return _filled(stored) in (_filled(other), {key: value for key, value in other.items() if value is not None})


def _lifetime(text: str | None) -> int | None:
    return None if trimmed(text).lower() in ("", "none") else round(seconds(trimmed(text)))


def _same_lifetime(stored: str, other: str) -> bool:
    """To a runner, a blank text means the default, and `none` no limit."""
    return (_lifetime(stored), bool(trimmed(stored))) == (_lifetime(other), bool(trimmed(other)))


def _check_lifetime(text: str) -> None:
    if (lifetime := _lifetime(text)) is not None and not 60 <= lifetime <= 10 * 365 * 86400:
        raise ProviderError(f"{text!r} is out of range.", 'Use at least a minute and at most ten years, or "none".')


def _check_price(price: float) -> None:
    if price < 0 and price != -1:
        raise ProviderError(f"{price} is no price.", "Use dollars per hour, or -1 for the on-demand price.")


class Toleration(Model):
    key: str | None = arg("The taint's key. Default: every key.", default=None, validator=names.qualified_name)
    operator: Literal["Equal", "Exists"] = arg(
        "How the taint's value is compared. `Exists` matches any value.", default="Equal"
    )
    value: str | None = arg("The taint's value.", default=None, validator=names.label_value)
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = arg(
        "The taint's effect. Default: every effect.", default=None
    )
    toleration_seconds: int | None = arg("With `NoExecute`: how long the pod stays on a tainted node.", default=None)

    @config_validator
    def is_whole(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ProviderError(
                "A toleration with the operator Exists takes no value.", "Remove one of them.", at="value"
            )
        if self.operator == "Equal" and not self.key:
            raise ProviderError(
                "A toleration has no key.", 'Set key, or operator = "Exists" for every taint.', at="key"
            )
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ProviderError(
                "toleration_seconds needs the effect NoExecute.", "Set effect.", at="toleration_seconds"
            )


class Shared(ImportableModel):
    id: str = arg(
        "The machine's name in its cloud, and a runner's at the CI service. If you set it, start it with `cml-`. "
        "Default: `cml-`, the `name` and a random ending.",
        computed=True,
        requires_replace=True,
    )
    name: str | None = arg("A word to put in the generated `id`.", default=None, requires_replace=True, unreadable=True)
    cloud: str | None = arg(
        "Where the machine runs: `aws`, `azure` (or `az`), `gcp` or `kubernetes` (or `k8s`).",
        default=None,
        requires_replace=True,
        semantic_equals=lambda stored, other: cloud_name(stored) == cloud_name(other),
        documented_required=True,
    )
    region: str = arg(
        "The region: `us-east`, `us-west`, `eu-north`, `eu-west`, or the cloud's own name of a region or zone. "
        "Default: on AWS under the name `muster`, the provider's region when the machine is made; else `us-west`.",
        computed=True,
        requires_replace=True,
        semantic_equals=_same_word,
    )
    image: str | None = arg(
        "The image, in the form that the cloud's guide gives. Default: Ubuntu 24.04, with drivers for a GPU type; "
        "on Kubernetes, CML's image.",
        computed=True,
        requires_replace=True,
        semantic_equals=same_text,
    )
    instance_type: str = arg(
        "The machine's size: `s`, `m`, `l` or `xl`, perhaps with a GPU as in `m+t4`, or the cloud's own name of a "
        "type.",
        default="m",
        null_means="m",
        requires_replace=True,
        semantic_equals=_same_word,
    )
    instance_gpu: str | None = arg(
        "The GPU for the sizes `m`, `l` and `xl`: `t4`, `l4`, `a10`, `a100` or `h100`, where the cloud has it.",
        default=None,
        requires_replace=True,
        semantic_equals=lambda stored, other: tables.gpu_model(_gpu_name(stored)) == tables.gpu_model(_gpu_name(other)),
    )
    instance_hdd_size: int = arg(
        "The disk's size in GB. It is raised to what the image needs.",
        default=DEFAULT_DISK_GB,
        requires_replace=True,
        validator=between(0),
    )
    instance_permission_set: str | None = arg(
        "The machine's identity: an instance profile, managed identities or a service account. "
        "It is how jobs get access to the cloud.",
        default=None,
        requires_replace=True,
        semantic_equals=same_text,
    )
    spot: bool = arg("Use spare capacity, which the cloud may take back.", default=False, requires_replace=True)
    spot_price: float = arg(
        "The most to pay for spot capacity, in dollars per hour; -1 for the on-demand price.",
        default=-1,
        requires_replace=True,
        validator=_check_price,
    )
    max_lifetime: str | None = arg(
        'Remove the machine after this long, such as `"6h"`, even in the middle of a job; `"none"` for no limit. '
        f'Default: `"{RUNNER_LIFETIME}"` for a new runner, and no limit for a plain machine.',
        default=None,
        requires_replace=True,
        validator=_check_lifetime,
        semantic_equals=_same_lifetime,
    )
    forward_credentials: bool = arg(
        "Put your own keys on an Azure or GCP machine, so that it can remove itself without an identity. What runs "
        "there does not inherit them, but root can read them.",
        default=False,
        requires_replace=True,
    )
    manual_removal: bool = arg(
        "Declares that you will remove the machine yourself. On Azure and GCP it is then launched without the right "
        "to remove itself. If it is unset, `MUSTER_MANUAL_REMOVAL` counts.",
        default=False,
        local=True,
    )
    metadata: dict[str, str | None] = arg(
        "Tags or labels for the machine, added to the provider's `default_tags`. A null value is an empty one.",
        default={},
        requires_replace=True,
        semantic_equals=_same_map,
    )
    ssh_private: str | None = arg(
        KEY_DOCS["ssh_private"],
        computed=True,
        sensitive=True,
        requires_replace_if=_both_set,
        semantic_equals=same_secret,
        replace_doc="if it is from one key to another",
    )
    ssh_private_wo: str | None = arg(
        KEY_DOCS["ssh_private_wo"],
        default=None,
        write_only=True,
    )
    ssh_private_wo_version: int | None = version_of("ssh_private_wo")
    aws_security_group: str | None = arg(
        "On AWS: the id or name of a security group. Default: a shared one that lets in at most SSH.",
        default=None,
        requires_replace=True,
        semantic_equals=same_text,
    )
    aws_subnet_id: str | None = arg(
        "On AWS: the subnet's id. Default: the default VPC's in each zone in turn, until one has capacity.",
        default=None,
        requires_replace=True,
        semantic_equals=same_text,
    )
    azure_subnet_id: str | None = arg(
        "On Azure: the resource id of a subnet to join, without a public address. Default: a network and a public "
        "address of the machine's own.",
        default=None,
        requires_replace=True,
        semantic_equals=_same_word,
    )
    gcp_subnet_id: str | None = arg(
        "On GCP: a subnet to join, without an external address: its name, or "
        "`projects/PROJECT/regions/REGION/subnetworks/NAME`. Default: a shared network, and an external address.",
        default=None,
        requires_replace=True,
        semantic_equals=_same_word,
    )
    kubernetes_node_selector: dict[str, str | None] = arg(
        "Labels that the node must have. The value `infer` stands for the GPU's model. "
        "Without any, a node with that model is found by the labels that the clouds use.",
        default={},
        requires_replace=True,
        semantic_equals=_same_map,
    )
    kubernetes_pod_labels: dict[str, str] = arg(
        "Labels for the pod.", default={}, requires_replace=True, validator=names.valid_labels
    )
    kubernetes_pod_annotations: dict[str, str] = arg(
        "Annotations for the pod, over those that tell autoscalers not to evict it.",
        default={},
        requires_replace=True,
        validator=names.valid_annotations,
    )
    kubernetes_toleration: list[Toleration] = block(
        "A taint that does not keep the pod off a node.", requires_replace=True
    )
    cloud_account: str | None = output(
        "Where the machine is: its AWS account, Azure subscription or Google Cloud project, "
        "or its cluster and namespace as `SERVER/namespaces/NAME`.",
        use_state_for_unknown=True,
    )
    kubernetes_cluster: str | None = output(
        "On Kubernetes: the cluster's address and other marks, by which the provider notices credentials for "
        "another cluster.",
        use_state_for_unknown=True,
    )
    instance_id: str | None = output(
        "The cloud's own id of the instance or VM, or the Job's uid.", use_state_for_unknown=True
    )
    request_id: str | None = output(
        "A random value that marks the create which made the machine.", use_state_for_unknown=True
    )
    instance_ip: str | None = output("The public address, or else the private one.", use_state_for_unknown=True)
    instance_launch_time: str | None = output("When the machine was started.", use_state_for_unknown=True)
    instance_status: str | None = output(
        "`starting`, `running`, `stopped`, `deleting` after a destroy that failed, "
        "or `remains` if at most parts of the machine are left.",
        use_state_for_unknown=True,
    )
    ssh_public: str | None = output("The public half of the machine's SSH key.", use_state_for_unknown=True)
    unread_arguments: list[str] | None = output(
        "After an import: the arguments that could not be read from the machine. "
        "The first apply that sets one takes them all from the configuration, and replaces nothing for them. "
        "`name` stays listed until it is set.",
        use_state_for_unknown=True,
    )

    @config_validator
    def names_a_cloud(self) -> None:
        try:
            cloud_name(self.cloud)
        except ProviderError as problem:
            raise ProviderError(problem.summary, problem.detail, at="cloud") from None

    @config_validator
    def has_one_key(self) -> None:
        require_one_form(self, "ssh_private")


def if_known(model: Model, name: str) -> Any:
    """For a plan, which should check what it can while other values are unknown."""
    return getattr(model, name) if known(model, name) else None


def _region(model: Shared) -> str:
    return trimmed(model.region).lower() or DEFAULT_REGION


def ref_of(model: Shared) -> Ref:
    account, cluster, instance = (if_known(model, name) or "" for name in _WHERE)
    return Ref(model.id, _region(model), account, cluster, instance)


def spec_of(model: Shared, machine_id: str, default_tags: Mapping[str, str], *, runner: bool) -> Spec:
    kind, gpu = trimmed(model.instance_type) or "m", _gpu_name(model.instance_gpu)
    if tables.is_generic(kind):
        size, plus, named = kind.lower().partition("+")
        named = _gpu_name(named)
        if named and tables.gpu_model(gpu) not in ("", tables.gpu_model(named)):
            raise ProviderError(f"instance_type {kind!r} and instance_gpu {gpu!r} name two GPUs.", at="instance_gpu")
        kind, gpu = (size + plus + named, "") if named else (size, gpu)
    metadata = backend(cloud_name(model.cloud)).with_default_tags(_filled(if_known(model, "metadata")), default_tags)
    for key in metadata:
        if key.lower().startswith(tables.RESERVED):
            raise ProviderError(f"The metadata key {key!r} is reserved: none may start with `muster-`.", at="metadata")
    return Spec(
        machine_id,
        _region(model),
        runner=runner,
        instance_type=kind,
        instance_gpu=gpu,
        image=trimmed(if_known(model, "image")),
        disk_gb=if_known(model, "instance_hdd_size") or DEFAULT_DISK_GB,
        spot=model.spot,
        spot_price=None if model.spot_price == -1 else model.spot_price,
        permission_set=trimmed(model.instance_permission_set),
        metadata=metadata,
        max_lifetime=_lifetime(model.max_lifetime),
        forward_credentials=model.forward_credentials,
        manual_removal=model.manual_removal,
        opens_ssh=not runner or bool(trimmed(if_known(model, "ssh_private"))),
        aws_security_group=trimmed(if_known(model, "aws_security_group")),
        aws_subnet_id=trimmed(if_known(model, "aws_subnet_id")),
        azure_subnet_id=trimmed(if_known(model, "azure_subnet_id")),
        gcp_subnet_id=trimmed(if_known(model, "gcp_subnet_id")),
        node_selector=_filled(if_known(model, "kubernetes_node_selector")),
        pod_labels=if_known(model, "kubernetes_pod_labels") or {},
        pod_annotations=if_known(model, "kubernetes_pod_annotations") or {},
        tolerations=[_toleration(each) for each in if_known(model, "kubernetes_toleration") or ()],
        unknown=[name for name in ("image", "aws_subnet_id", "aws_security_group") if not known(model, name)],
    )


def _toleration(one: Toleration) -> dict[str, Any]:
    held = {name: if_known(one, name) for name in ("key", "operator", "value", "effect")}
    return held | {"tolerationSeconds": if_known(one, "toleration_seconds")}
