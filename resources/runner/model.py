"""Defines the arguments that both resources share, and converts them to the `MachineSpec` that a backend takes."""

from collections.abc import Mapping
from typing import Any, Literal

from resources.common.compute.clouds import (
    DEFAULT_DISK_GB,
    DEFAULT_REGION,
    MachineRef,
    MachineSpec,
    backend_class,
    cloud_name,
    instance_types,
    machine_tags,
)
from resources.common.compute.text import trimmed
from resources.common.kube import names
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
)

RUNNER_LIFETIME = "168h"
"""A runner's default `max_lifetime`. It is longer than the five days for which GitHub lets a job run."""
KEY_DOCS = {
    "ssh_private": "A private key without a passphrase, in PEM or OpenSSH format, for the user `ubuntu`. "
    "Default: a new Ed25519 key.",
    "ssh_private_wo": "The write-only form of `ssh_private`, which stays out of the plan and the state. "
    "No key is generated if it is set.",
}
_LOCATION_OUTPUTS = ("cloud_account", "kubernetes_cluster", "instance_id")
_GPU_ALIASES = {"tesla": "v100", "nogpu": ""}


def same_text(stored: str, other: str) -> bool:
    return trimmed(stored) == trimmed(other)


def same_secret(stored: str, other: str) -> bool:
    """Compare two secrets. A configured "" equals any, because the Go provider stored the one that it used instead."""
    return other.split() in ([], stored.split())


def _both_set(old: str | None, new: str | None) -> bool:
    """Return whether a secret changes from one value to another.

    An import cannot read one, so a first value is free.
    """
    return old is not None and bool(new)


def version_argument(secret: str) -> Any:
    """Return the `_version` argument that goes with a write-only secret."""
    return arg(
        f"Change it to replace the machine with one that has the current `{secret}`. Changing only that secret "
        "plans nothing.",
        default=None,
        requires_replace_if=lambda old, new: old is not None and new is not None,
        replace_doc="if it is from one number to another",
    )


def _same_word(stored: str, other: str) -> bool:
    return same_text(stored.lower(), other.lower())


def _gpu_name(text: str | None) -> str:
    name = trimmed(text).lower()
    return _GPU_ALIASES.get(name, name)


def _filled(values: Mapping[str, str | None] | None) -> dict[str, str]:
    return {key: value or "" for key, value in (values or {}).items()}


def _same_map(stored: dict[str, str | None], other: dict[str, str | None]) -> bool:
    """Compare two maps. The Go provider stored a null element as "", or left it out."""
    return _filled(stored) in (_filled(other), {key: value for key, value in other.items() if value is not None})


def _lifetime(text: str | None) -> int | None:
    return None if trimmed(text).lower() in ("", "none") else round(seconds(trimmed(text)))


def _same_lifetime(stored: str, other: str) -> bool:
    """Compare two lifetimes. Blank and `none` differ: to a runner they mean the default and no limit."""
    return (_lifetime(stored), bool(trimmed(stored))) == (_lifetime(other), bool(trimmed(other)))


def _check_lifetime(text: str) -> None:
    if (lifetime := _lifetime(text)) is not None and not 60 <= lifetime <= 10 * 365 * 86400:
        raise ProviderError(
            f"{text!r} is out of range.",
            'Use at least a minute and at most ten years, or "none".',
            code="invalid_lifetime",
        )


def _check_price(price: float) -> None:
    if price < 0 and price != -1:
        raise ProviderError(
            f"{price} is not a valid price.",
            "Use dollars per hour, or -1 for the on-demand price.",
            code="invalid_spot_price",
        )


class TolerationModel(Model):
    """One `kubernetes_toleration` block."""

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
    def validate_combination(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ProviderError(
                "A toleration with the operator Exists takes no value.",
                "Remove one of them.",
                code="invalid_toleration",
                at="value",
            )
        if self.operator == "Equal" and not self.key:
            raise ProviderError(
                "A toleration has no key.",
                'Set key, or operator = "Exists" for every taint.',
                code="invalid_toleration",
                at="key",
            )
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ProviderError(
                "toleration_seconds needs the effect NoExecute.",
                'Set effect = "NoExecute".',
                code="invalid_toleration",
                at="toleration_seconds",
            )


class MachineModel(ImportableModel):
    """The attributes that a runner and a plain machine share."""

    id: str = arg(
        "The machine's name in its cloud, and a runner's name at the CI service. Default: `cml-`, the `name` and a "
        "random suffix. If you set it, it must start with `cml-`.",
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
        "Default: `us-west`. On AWS with the provider name `muster`, the default is the provider's region at the "
        "time of the create.",
        computed=True,
        requires_replace=True,
        semantic_equals=_same_word,
    )
    image: str | None = arg(
        "The image, in the format that the cloud's guide describes. Default: Ubuntu 24.04, with drivers if the "
        "type has a GPU. On Kubernetes, the default is CML's image.",
        computed=True,
        requires_replace=True,
        semantic_equals=same_text,
    )
    instance_type: str = arg(
        "The machine's size: `s`, `m`, `l` or `xl`, optionally with a GPU as in `m+t4`, or the cloud's own name of "
        "an instance type.",
        default="m",
        null_means="m",
        requires_replace=True,
        semantic_equals=_same_word,
    )
    instance_gpu: str | None = arg(
        "The GPU for the sizes `m`, `l` and `xl`: `t4`, `l4`, `a10`, `a100` or `h100`, where the cloud has it.",
        default=None,
        requires_replace=True,
        semantic_equals=lambda stored, other: (
            instance_types.gpu_model(_gpu_name(stored)) == instance_types.gpu_model(_gpu_name(other))
        ),
    )
    instance_hdd_size: int = arg(
        "The disk's size in GB. If the image needs more, the image's size is used.",
        default=DEFAULT_DISK_GB,
        requires_replace=True,
        validator=between(0),
    )
    instance_permission_set: str | None = arg(
        "The cloud identity that jobs run as: an instance profile on AWS, managed identities on Azure, or a "
        "service account on GCP and Kubernetes.",
        default=None,
        requires_replace=True,
        semantic_equals=same_text,
    )
    spot: bool = arg(
        "Use Spot capacity, which is cheaper, but which the cloud may reclaim.", default=False, requires_replace=True
    )
    spot_price: float = arg(
        "The highest price to pay for Spot capacity, in dollars per hour. -1 means the on-demand price.",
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
        "Put your own keys on an Azure or GCP machine, so that it can delete itself without an identity. Its "
        "programs do not inherit the keys, but root can read them.",
        default=False,
        requires_replace=True,
    )
    manual_removal: bool = arg(
        "Set this if you will delete the machine yourself. On Azure and GCP it is then launched without the "
        "permission to delete itself. If it is not set, `MUSTER_MANUAL_REMOVAL` is used.",
        default=False,
        local=True,
    )
    metadata: dict[str, str | None] = arg(
        "Tags or labels for the machine, added to the provider's `default_tags`. A null value becomes an empty one.",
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
        write_only_for="ssh_private",
    )
    ssh_private_wo_version: int | None = version_argument("ssh_private_wo")
    aws_security_group: str | None = arg(
        "On AWS: the id or name of a security group. Default: a shared group that opens no port except, if needed, "
        "SSH.",
        default=None,
        requires_replace=True,
        semantic_equals=same_text,
    )
    aws_subnet_id: str | None = arg(
        "On AWS: the subnet's id. Default: the default VPC's subnets, tried zone by zone until one has capacity.",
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
        "Labels that the node must have. The value `infer` stands for the GPU's model. Default: any node that has "
        "that model, going by the labels that the clouds use.",
        default={},
        requires_replace=True,
        semantic_equals=_same_map,
    )
    kubernetes_pod_labels: dict[str, str] = arg(
        "Labels for the pod.", default={}, requires_replace=True, validator=names.valid_labels
    )
    kubernetes_pod_annotations: dict[str, str] = arg(
        "Annotations for the pod. They override the default ones, which tell autoscalers not to evict it.",
        default={},
        requires_replace=True,
        validator=names.valid_annotations,
    )
    kubernetes_toleration: list[TolerationModel] = block("A taint that the pod tolerates.", requires_replace=True)
    cloud_account: str | None = output(
        "Where the machine is: its AWS account, Azure subscription or Google Cloud project, "
        "or its cluster and namespace as `SERVER/namespaces/NAME`.",
        use_state_for_unknown=True,
    )
    kubernetes_cluster: str | None = output(
        "On Kubernetes: the cluster's address and fingerprints, with which the provider detects credentials for "
        "another cluster.",
        use_state_for_unknown=True,
    )
    instance_id: str | None = output(
        "The cloud's own id of the instance or VM, or the Job's uid.", use_state_for_unknown=True
    )
    request_id: str | None = output(
        "A random value that identifies the create request for this machine.", use_state_for_unknown=True
    )
    instance_ip: str | None = output("The public address, or else the private one.", use_state_for_unknown=True)
    instance_launch_time: str | None = output("When the machine was started.", use_state_for_unknown=True)
    instance_status: str | None = output(
        "`running`, `starting` or `stopped`. It is `deleting` after a failed destroy, and `remains` if the machine "
        "is gone but parts of it may be left.",
        use_state_for_unknown=True,
    )
    ssh_public: str | None = output("The public half of the machine's SSH key.", use_state_for_unknown=True)
    unread_arguments: list[str] | None = output(
        "After an import: the arguments that could not be read from the machine. The first apply that sets one of "
        "them takes all of them from the configuration, without replacing the machine. `name` stays listed until "
        "it is set.",
        use_state_for_unknown=True,
    )

    @config_validator
    def validate_cloud(self) -> None:
        try:
            cloud_name(self.cloud)
        except ProviderError as error:
            raise ProviderError(error.summary, error.detail, code=error.code, at="cloud") from None


def if_known(model: Model, name: str) -> Any:
    """Return an attribute, or None if it is unknown, so that a plan can check the rest."""
    return getattr(model, name) if known(model, name) else None


def _region(model: MachineModel) -> str:
    return trimmed(model.region).lower() or DEFAULT_REGION


def ref_of(model: MachineModel) -> MachineRef:
    account, cluster, instance = (if_known(model, name) or "" for name in _LOCATION_OUTPUTS)
    return MachineRef(model.id, _region(model), account, cluster, instance)


def expand_spec(model: MachineModel, machine_id: str, default_tags: Mapping[str, str]) -> MachineSpec:
    """Return the spec of a plain machine with these arguments. A runner adds its own settings to it."""
    kind, gpu = trimmed(model.instance_type) or "m", _gpu_name(model.instance_gpu)
    if instance_types.is_generic(kind):
        size, plus, named = kind.lower().partition("+")
        named = _gpu_name(named)
        if named and instance_types.gpu_model(gpu) not in ("", instance_types.gpu_model(named)):
            raise ProviderError(
                f"instance_type {kind!r} and instance_gpu {gpu!r} name two GPUs.",
                "Remove instance_gpu.",
                code="conflicting_gpus",
                at="instance_gpu",
            )
        kind, gpu = (size + plus + named, "") if named else (size, gpu)
    metadata = backend_class(cloud_name(model.cloud)).with_default_tags(
        _filled(if_known(model, "metadata")), default_tags
    )
    for key in metadata:
        if key.lower().startswith(machine_tags.RESERVED):
            raise ProviderError(
                f"The metadata key {key!r} is reserved: none may start with `muster-`.",
                code="reserved_tag",
                at="metadata",
            )
    return MachineSpec(
        machine_id,
        _region(model),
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


def _toleration(toleration: TolerationModel) -> dict[str, Any]:
    values = {name: if_known(toleration, name) for name in ("key", "operator", "value", "effect")}
    return values | {"tolerationSeconds": if_known(toleration, "toleration_seconds")}
