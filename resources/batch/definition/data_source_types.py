"""The nested types of the job definition data source. As in hashicorp/aws, a single object is a list of one."""

from typing import TypedDict


class Variable(TypedDict):
    name: str
    value: str


class Quantities(TypedDict):
    limits: dict[str, str]
    requests: dict[str, str]


class Security(TypedDict):
    allow_privilege_escalation: bool
    privileged: bool
    read_only_root_file_system: bool
    run_as_group: int
    run_as_non_root: bool
    run_as_user: int


class VolumeMount(TypedDict):
    mount_path: str
    name: str
    read_only: bool


class PodContainer(TypedDict):
    args: list[str]
    command: list[str]
    env: list[Variable]
    image: str
    image_pull_policy: str
    name: str
    resources: list[Quantities]
    security_context: list[Security]
    volume_mounts: list[VolumeMount]


class ImagePullSecret(TypedDict):
    name: str


class Metadata(TypedDict):
    labels: dict[str, str]


class EmptyDir(TypedDict):
    medium: str
    size_limit: str


class HostPath(TypedDict):
    path: str


class SecretVolume(TypedDict):
    optional: bool
    secret_name: str


class PodVolume(TypedDict):
    empty_dir: list[EmptyDir]
    host_path: list[HostPath]
    name: str
    secret: list[SecretVolume]


class Pod(TypedDict):
    containers: list[PodContainer]
    dns_policy: str
    host_network: bool
    image_pull_secrets: list[ImagePullSecret]
    init_containers: list[PodContainer]
    metadata: list[Metadata]
    service_account_name: str
    share_process_namespace: bool
    volumes: list[PodVolume]


class Eks(TypedDict):
    pod_properties: list[Pod]


class EphemeralStorage(TypedDict):
    size_in_gib: int


class FargatePlatform(TypedDict):
    platform_version: str


class Device(TypedDict):
    container_path: str
    host_path: str
    permissions: list[str]


class Tmpfs(TypedDict):
    container_path: str
    mount_options: list[str]
    size: int


class Linux(TypedDict):
    devices: list[Device]
    init_process_enabled: bool
    max_swap: int
    shared_memory_size: int
    swappiness: int
    tmpfs: list[Tmpfs]


class Secret(TypedDict):
    name: str
    value_from: str


class LogConfiguration(TypedDict):
    log_driver: str
    options: dict[str, str]
    secret_options: list[Secret]


class MountPoint(TypedDict):
    container_path: str
    read_only: bool
    source_volume: str


class NetworkConfiguration(TypedDict):
    assign_public_ip: bool


class ResourceRequirement(TypedDict):
    type: str
    value: str


class RuntimePlatform(TypedDict):
    cpu_architecture: str
    operating_system_family: str


class Ulimit(TypedDict):
    hard_limit: int
    name: str
    soft_limit: int


class AuthorizationConfig(TypedDict):
    access_point_id: str
    iam: str


class Efs(TypedDict):
    authorization_config: list[AuthorizationConfig]
    file_system_id: str
    root_directory: str
    transit_encryption: str
    transit_encryption_port: int


class Host(TypedDict):
    source_path: str


class NodeVolume(TypedDict):
    efs_volume_configuration: list[Efs]
    host: list[Host]
    name: str


class NodeContainer(TypedDict):
    command: list[str]
    environment: list[Variable]
    ephemeral_storage: list[EphemeralStorage]
    execution_role_arn: str
    fargate_platform_configuration: list[FargatePlatform]
    image: str
    instance_type: str
    job_role_arn: str
    linux_parameters: list[Linux]
    log_configuration: list[LogConfiguration]
    mount_points: list[MountPoint]
    network_configuration: list[NetworkConfiguration]
    privileged: bool
    readonly_root_filesystem: bool
    resource_requirements: list[ResourceRequirement]
    runtime_platform: list[RuntimePlatform]
    secrets: list[Secret]
    ulimits: list[Ulimit]
    user: str
    volumes: list[NodeVolume]


class NodeRange(TypedDict):
    container: list[NodeContainer]
    target_nodes: str


class Nodes(TypedDict):
    main_node: int
    node_range_properties: list[NodeRange]
    num_nodes: int
