"""The `eks_properties` block of a job definition."""

from typing import ClassVar, Literal

from resources.batch.base import check_namespace
from resources.common.aws.mapping import Names
from resources.common.kube.names import valid_annotations
from tfplugin import (
    Model,
    ProviderError,
    arg,
    between,
    block,
    config_validator,
    known,
    known_part,
    length,
    make_unknown,
)

_ID = between(0, 2**31 - 1)


class Variable(Model):
    name: str = arg("The variable's name.")
    value: str = arg("Its value.", default="")


class Quantities(Model):
    limits: dict[str, str] = arg("The most `cpu`, `memory` and `nvidia.com/gpu` to use.", default={})
    requests: dict[str, str] = arg("How much of them to reserve.", default={})


class Seccomp(Model):
    type: Literal["RuntimeDefault", "Localhost", "Unconfined"] = arg("The runtime's profile, one of the node, or none.")
    localhost_profile: str = arg("For `Localhost`: its path in the node's folder of profiles.", default="")

    @config_validator
    def path_fits_type(self) -> None:
        if (self.type == "Localhost") != bool(self.localhost_profile):
            hint = "Set it for the type Localhost, and for no other."
            summary = f"It does not fit the type {self.type}."
            raise ProviderError(summary, hint, code="not_applicable", at="localhost_profile")


class Capabilities(Model):
    add: list[str] = arg("Those to add to the usual ones, without `CAP_`.", default=[], validator=length(0, 64))
    drop: list[str] = arg("Those to take away, or `ALL`.", default=[], validator=length(0, 64))


class Security(Model):
    API_NAMES: ClassVar[Names] = {"read_only_root_file_system": "readOnlyRootFilesystem"}

    allow_privilege_escalation: bool = arg("Let a process gain more privileges than its parent.", default=False)
    privileged: bool = arg("Give the container root's rights on the host.", default=False)
    read_only_root_file_system: bool = arg("Mount the root file system read-only.", default=False)
    run_as_group: int | None = arg("A group id. Default: the image's.", default=None, validator=between(0))
    run_as_non_root: bool = arg("Refuse to run as user 0.", default=False)
    run_as_user: int | None = arg("A user id. Default: the image's.", default=None, validator=between(0))
    capabilities: Capabilities | None = block("Linux capabilities.", as_list=True)
    seccomp_profile: Seccomp | None = block("Limits system calls.", as_list=True)


class PodSecurity(Model):
    fs_group: int | None = arg("A further group, which also owns the volumes.", default=None, validator=_ID)
    run_as_group: int | None = arg("A group id. Default: the image's.", default=None, validator=_ID)
    run_as_non_root: bool = arg("Refuse to run as user 0.", default=False)
    run_as_user: int | None = arg("A user id. Default: the image's.", default=None, validator=_ID)
    seccomp_profile: Seccomp | None = block("Limits system calls.", as_list=True)


class Mount(Model):
    name: str = arg("One of the pod's volumes.")
    mount_path: str = arg("Where to mount it.")
    read_only: bool = arg("Mount it read-only.", default=False)
    sub_path: str = arg("A folder of the volume to mount, in place of its root.", default="")


class Container(Model):
    image: str = arg("The image.")
    name: str = arg(
        "The container's name, unique in the pod. Batch calls a container without one `Default`.", default=""
    )
    command: list[str] = arg("Replaces the image's entry point.", default=[])
    args: list[str] = arg("Replaces the image's command.", default=[])
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = arg(
        "When to pull the image. Default: `Always` for the tag `latest`, else `IfNotPresent`.", computed=True
    )
    env: list[Variable] = block("Environment variables.", unordered=True)
    resources: Quantities | None = block("What the container needs.", as_list=True)
    security_context: Security | None = block("Who the container runs as.", as_list=True)
    volume_mounts: list[Mount] = block("Volumes to mount.")


class PullSecret(Model):
    name: str = arg("A Kubernetes secret with a registry's credentials.")


class Metadata(Model):
    labels: dict[str, str] = arg("Labels for the pod.", default={})
    annotations: dict[str, str] = arg("Annotations for the pod.", default={}, validator=valid_annotations)
    namespace: str | None = arg(
        "The pod's namespace. Default: the compute environment's.", default=None, validator=check_namespace
    )


class EmptyDir(Model):
    size_limit: str = arg("Its greatest size, such as `1Gi`. Default: no limit.", default="")
    medium: str = arg("`Memory` for a tmpfs; else the node's disk.", default="")


class HostPath(Model):
    path: str = arg("A file or folder of the node.")


class SecretVolume(Model):
    secret_name: str = arg("A Kubernetes secret.")
    optional: bool = arg("Start even if it does not exist.", default=False)


class Claim(Model):
    claim_name: str = arg("A PersistentVolumeClaim in the pod's namespace.")
    read_only: bool = arg("Mount it read-only.", default=False)


class Volume(Model):
    name: str = arg("What `volume_mounts` call it.", default="Default")
    empty_dir: EmptyDir | None = block("Scratch space that is deleted with the pod.", as_list=True)
    host_path: HostPath | None = block("A path of the node.", as_list=True)
    secret: SecretVolume | None = block("The keys of a secret, as files.", as_list=True)
    persistent_volume_claim: Claim | None = block("Storage that outlives the pod.", as_list=True)


class Pod(Model):
    API_NAMES: ClassVar[Names] = {"image_pull_secret": "imagePullSecrets"}

    service_account_name: str = arg("The pod's service account.", default="")
    host_network: bool = arg(
        "Use the node's network. Default: true, but a definition that has false keeps it until you set true.",
        computed=True,
    )
    dns_policy: Literal["Default", "ClusterFirst", "ClusterFirstWithHostNet"] = arg(
        "The pod's DNS policy. Default: `ClusterFirst` if `host_network` is set, else `ClusterFirstWithHostNet`.",
        computed=True,
    )
    share_process_namespace: bool = arg("Let the containers see each other's processes.", default=False)
    containers: list[Container] = block("The job's containers.", min_items=1, max_items=10)
    init_containers: list[Container] = block("Containers that run to completion first, in this order.", max_items=10)
    image_pull_secret: list[PullSecret] = block("Credentials for private registries.")
    metadata: Metadata | None = block("The pod's metadata.", as_list=True)
    security_context: PodSecurity | None = block("Who the containers run as, unless they say otherwise.", as_list=True)
    volumes: list[Volume] = block("Volumes that containers may mount.")

    @property
    def all_containers(self) -> list[Container]:
        return self.containers + self.init_containers


class EksProperties(Model):
    pod_properties: Pod = block("The job's pod.", as_list=True)


def forget_defaults(planned: Pod, written: Pod) -> None:
    """Reset the unset arguments that are computed only so that a plan can keep Batch's spelling of their default."""
    decided = known(written)  # until then, the plan may yet keep the stored values
    optional: list[tuple[Model, Model, str]] = [(planned, written, "dns_policy")]
    host_network, dns_policy = (known_part(planned, name) for name in ("host_network", "dns_policy"))
    chosen = host_network is False or (host_network and (dns_policy or "").lower() == "clusterfirst")
    if not (decided and chosen):  # hashicorp/aws always sends it, and that decides the DNS policy
        optional.append((planned, written, "host_network"))
    for container, configured in zip(planned.all_containers, written.all_containers, strict=True):
        optional += [(container, configured, "image_pull_policy"), (container, configured, "name")]
    for target, source, name in optional:
        if not known(source, name) or getattr(source, name) is not None:
            continue
        if decided:
            setattr(target, name, "" if name == "name" else None)
        else:
            make_unknown(target, name)


def newly_root(old: Pod, new: Pod) -> list[tuple[Security, str]]:
    """Return the user and group ids that `old` leaves unset and `new` sets to 0."""
    pairs = zip(old.all_containers, new.all_containers, strict=False)
    return [
        (before.security_context, name)
        for before, after in pairs
        if before.security_context and after.security_context
        for name in ("run_as_user", "run_as_group")
        if getattr(before.security_context, name) is None and getattr(after.security_context, name) == 0
    ]
