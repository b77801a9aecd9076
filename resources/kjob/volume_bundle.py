"""Implements the volume bundle resource: the volumes, mounts and variables that a profile adds to each run."""

from typing import Literal

from resources.clients.kube import Object
from resources.common.aws.mapping import from_api, to_api
from resources.common.kube import quantity
from resources.common.kube.objects import ObjectModel, ObjectResource
from resources.kjob import defaults, kinds, specs
from tfplugin import (
    Context,
    Model,
    Plan,
    ProviderError,
    arg,
    at_most_one,
    config_validator,
    distinct,
    exactly_one,
    fields,
    length,
    matches,
)

VOLUMES = specs.DocumentType(defaults.CRD, specs.volume_rules)


class VolumeMountModel(Model):
    name: str = arg("The volume's name.", validator=length(1))
    mount_path: str = arg("Where it appears in each container.", validator=length(1))
    read_only: bool | None = arg("Mount it read-only.", default=None, null_means=False)
    sub_path: str | None = arg("Mount only this path of the volume.", default=None)
    sub_path_expr: str | None = arg("Like `sub_path`, with `$(VARIABLE)` expanded.", default=None)
    mount_propagation: Literal["None", "HostToContainer", "Bidirectional"] | None = arg(
        "How mounts propagate between the node and the container.", default=None
    )
    recursive_read_only: Literal["Disabled", "IfPossible", "Enabled"] | None = arg(
        "Whether `read_only` covers mounts below this one.", default=None
    )

    @config_validator
    def validate_sub_path(self) -> None:
        at_most_one(self, "sub_path", "sub_path_expr")


class KeyRefModel(Model):
    name: str = arg("The object's name, in the same namespace.", validator=length(1))
    key: str = arg("The key that holds the value.", validator=length(1))
    optional: bool | None = arg("Start even if the object or key is missing.", default=None, null_means=False)


class FieldRefModel(Model):
    field_path: str = arg("The field, such as `metadata.name` or `status.podIP`.", validator=length(1))
    api_version: str | None = arg("The version of the path. Default: `v1`.", default=None, null_means="v1")


class ResourceFieldRefModel(Model):
    resource: str = arg("The request or limit, such as `limits.cpu`.", validator=length(1))
    container_name: str | None = arg(
        "The container to read it from. Default: the container that gets the variable.", default=None
    )
    divisor: str | None = arg(
        "The unit, such as `1Mi`.", default=None, validator=quantity.parse, semantic_equals=quantity.same
    )


class FileKeyRefModel(Model):
    volume_name: str = arg("The volume that holds the file.", validator=length(1))
    path: str = arg("The file's path in the volume.", validator=length(1))
    key: str = arg("The variable's name in the file.", validator=length(1))
    optional: bool | None = arg("Start even if the file or key is missing.", default=None, null_means=False)


class EnvVarSourceModel(Model):
    secret_key_ref: KeyRefModel | None = arg("A key of a Secret.", default=None)
    config_map_key_ref: KeyRefModel | None = arg("A key of a ConfigMap.", default=None)
    field_ref: FieldRefModel | None = arg("A field of the pod.", default=None)
    resource_field_ref: ResourceFieldRefModel | None = arg("A container's request or limit.", default=None)
    file_key_ref: FileKeyRefModel | None = arg("A line of an environment file.", default=None)

    @config_validator
    def validate_source(self) -> None:
        exactly_one(self, *fields(self))


class EnvVarModel(Model):
    name: str = arg(
        "The variable's name.", validator=matches(r"[ -<>-~]+", "printable ASCII characters other than '='")
    )
    value: str | None = arg("Its value. Anyone who may read the bundle sees it.", default=None)
    value_from: EnvVarSourceModel | None = arg(
        "Where its value comes from instead. Set one of the fields.", default=None
    )

    @config_validator
    def validate_value(self) -> None:
        at_most_one(self, "value", "value_from")


def _validate_mounts(mounts: list[VolumeMountModel]) -> None:
    if not mounts:
        raise ProviderError("It is empty.", "Give at least one mount.", code="no_mounts")
    distinct((mount.mount_path for mount in mounts), "mount_path")


def _validate_env_vars(variables: list[EnvVarModel]) -> None:
    distinct((variable.name for variable in variables), "variable")


class VolumeBundleModel(ObjectModel):
    """Volumes for the pods of a profile's runs, with mounts and variables for every container and init container."""

    volumes: str = arg(
        "What a Pod has under `volumes`, as YAML or JSON text.", validator=VOLUMES.check, semantic_equals=VOLUMES.same
    )
    container_volume_mounts: list[VolumeMountModel] = arg(
        "One or more mounts, each at a path of its own.", validator=_validate_mounts
    )
    env_vars: list[EnvVarModel] | None = arg(
        "Environment variables, in order.", default=None, validator=_validate_env_vars
    )


class VolumeBundleResource(ObjectResource[VolumeBundleModel]):
    kind = kinds.VOLUME_BUNDLE

    def expand(self, model: VolumeBundleModel) -> Object:
        return {"spec": {"volumes": specs.parse(model.volumes)} | to_api(model, "container_volume_mounts", "env_vars")}

    def flatten(self, state: VolumeBundleModel, live: Object) -> None:
        spec = specs.normalize_for_api(live.get("spec", {}))
        state.volumes = VOLUMES.flatten(spec.get("volumes", []), state.volumes)
        from_api(state, spec, "container_volume_mounts", "env_vars")

    def validate_plan(self, ctx: Context[VolumeBundleModel], plan: Plan[VolumeBundleModel]) -> None:
        super().validate_plan(ctx, plan)
        if plan.changed("volumes", "container_volume_mounts"):
            names = {volume["name"] for volume in specs.parse(plan.new.volumes)}
            for index, mount in enumerate(plan.new.container_volume_mounts):
                if mount.name not in names:
                    ctx.warn(
                        f"The bundle has no volume {mount.name!r} to mount.",
                        "Runs will fail unless their template or another bundle has that volume.",
                        code="unknown_volume",
                        at=("container_volume_mounts", index, "name"),
                    )
