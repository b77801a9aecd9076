"""The `managed_instances_provider` block: instances that ECS runs for Batch."""

from typing import ClassVar, Literal

from resources.common.aws.mapping import Names
from tfplugin import Model, arg, between, block, length

FIXED = ("capacity_option_type", "fips_enabled")
"""The fields of the instance template that cannot be updated."""


class Network(Model):
    subnets: set[str] = arg("Subnet ids. The instances need a way out to the internet.", validator=length(1))
    security_groups: set[str] = arg("Security group ids.", validator=length(1))


class Requirements(Model):
    allowed_instance_types: set[str] = arg("Types or families. Default: all.", default=set())


class Storage(Model):
    API_NAMES: ClassVar[Names] = {"storage_size_gib": "storageSizeGiB"}

    storage_size_gib: int = arg("The root volume's size in GiB.", validator=between(1))


class Reservations(Model):
    reservation_group_arn: str = arg("A group of capacity reservations.", computed=True)
    reservation_preference: Literal["RESERVATIONS_ONLY", "RESERVATIONS_FIRST", "RESERVATIONS_EXCLUDED"] = arg(
        "Whether instances must, should or must not use one.", computed=True
    )


class LocalStorage(Model):
    use_local_storage: bool = arg("Give containers the instance's own disks.", default=False)


class InstanceTemplate(Model):
    ec2_instance_profile_arn: str = arg("The instances' profile.")
    capacity_option_type: Literal["ON_DEMAND", "SPOT"] = arg(
        "How the instances are paid for.", default="ON_DEMAND", requires_replace=True
    )
    fips_enabled: bool = arg("Use FIPS 140-2 modules. Default: the region's.", computed=True, requires_replace=True)
    monitoring: Literal["BASIC", "DETAILED"] = arg("How often CloudWatch gets their metrics.", computed=True)
    instance_metadata_tags_propagation: bool = arg("Show an instance's tags in its metadata.", default=False)
    network_configuration: Network = block("Where they run.", as_list=True)
    instance_requirements: Requirements | None = block("Which types ECS may choose.", computed=True, as_list=True)
    storage_configuration: Storage | None = block(
        "The root volume. Batch cannot unset it.", computed=True, as_list=True
    )
    capacity_reservations: Reservations | None = block(
        "Reserved capacity. Batch cannot unset it.", computed=True, as_list=True
    )
    local_storage_configuration: LocalStorage | None = block("Instance store volumes.", computed=True, as_list=True)


class Optimization(Model):
    scale_in_after: int = arg(
        "After how many idle seconds an instance is terminated, or -1 for never.", validator=between(-1, 3600)
    )


class ManagedInstances(Model):
    infrastructure_role_arn: str = arg("The role as which ECS manages the instances.")
    propagate_tags: Literal["CAPACITY_PROVIDER", "NONE"] = arg("Whose tags the instances get.", default="NONE")
    instance_launch_template: InstanceTemplate = block("The instances' settings.", as_list=True)
    infrastructure_optimization: Optimization | None = block(
        "Scaling in. Batch cannot unset it.", computed=True, as_list=True
    )
