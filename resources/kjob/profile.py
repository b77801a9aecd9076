"""Implements the resource and the data source for kjob's application profiles."""

from typing import Literal

from resources.clients import Clients
from resources.clients.kube import Cluster, Kube, Object
from resources.common.aws.mapping import from_api, to_api
from resources.common.kube.names import dns_label, dns_subdomain
from resources.common.kube.objects import ObjectModel, ObjectResource
from resources.kjob import kinds
from resources.kjob.planned import PlannedContent
from tfplugin import Context, DataSource, Model, Plan, ProviderError, arg, config_validator, distinct, known, output

RequiredFlag = Literal[
    "localqueue", "priority", "time", "pod-template-label", "pod-template-annotation",
    "cmd", "request", "parallelism", "completions", "replicas", "min-replicas", "max-replicas", "raycluster",
    "array", "cpus-per-task", "gpus-per-task", "mem-per-cpu", "mem-per-gpu", "mem-per-task", "nodes", "ntasks",
    "ntasks-per-node", "input", "output", "error", "job-name", "partition",
]  # fmt: skip

MAX_FLAGS = 14
_COMMON_FLAGS = ("localqueue", "priority", "time", "pod-template-label", "pod-template-annotation")
_REPLICAS = ("replicas", "min-replicas", "max-replicas")
_FLAGS_BY_MODE = {
    "Interactive": ("cmd", "request"),
    "Job": ("cmd", "request", "parallelism", "completions"),
    "RayJob": ("cmd", "raycluster", *_REPLICAS),
    "RayCluster": _REPLICAS,
    "Slurm": (
        *("array", "cpus-per-task", "gpus-per-task", "mem-per-cpu", "mem-per-gpu", "mem-per-task", "nodes"),
        *("ntasks", "ntasks-per-node", "input", "output", "error", "job-name", "partition"),
    ),
}
_TEMPLATES = {
    "Interactive": kinds.POD_TEMPLATE,
    "Job": kinds.JOB_TEMPLATE,
    "RayJob": kinds.RAY_JOB_TEMPLATE,
    "RayCluster": kinds.RAY_CLUSTER_TEMPLATE,
    "Slurm": kinds.JOB_TEMPLATE,
}


class SupportedModeModel(Model):
    name: Literal["Interactive", "Job", "RayJob", "RayCluster", "Slurm"] = arg("The mode.")
    template: str = arg(
        "The name of a template in the same namespace: a pod template for `Interactive`, a job template for `Job` "
        "and `Slurm`, a Ray job template for `RayJob`, and a Ray cluster template for `RayCluster`.",
        validator=dns_subdomain,
    )
    required_flags: list[RequiredFlag] | None = arg(
        "Up to 14 flags that every run must set, as kjobctl spells them.",
        default=None,
        semantic_equals=lambda first, second: sorted(first) == sorted(second),
    )

    @config_validator
    def validate_required_flags(self) -> None:
        flags, allowed = self.required_flags or [], (*_COMMON_FLAGS, *_FLAGS_BY_MODE[self.name])
        distinct(flags, "required flag")
        if len(flags) > MAX_FLAGS:
            raise ProviderError(
                f"It has {len(flags)} flags.",
                f"The limit is {MAX_FLAGS}.",
                code="too_many_required_flags",
                at="required_flags",
            )
        for flag in flags:
            if flag not in allowed:
                cause = f"The {self.name} mode has no flag {flag}, so no run could set it."
                raise ProviderError(
                    cause, f"Choose from: {', '.join(allowed)}.", code="invalid_required_flag", at="required_flags"
                )
            if "raycluster" in flags and flag in ("localqueue", *_REPLICAS):
                raise ProviderError(
                    f"No run can set both raycluster and {flag}.",
                    "Remove one.",
                    code="conflicting_required_flags",
                    at="required_flags",
                )


def _validate_modes(modes: list[SupportedModeModel]) -> None:
    distinct((mode.name for mode in modes), "mode")


def _validate_bundle_names(names: list[str]) -> None:
    for name in names:
        dns_subdomain(name)
    distinct(names, "bundle")


class ProfileModel(ObjectModel):
    """A kjob application profile: the modes that users may launch, their templates, and the volumes that runs get."""

    supported_modes: list[SupportedModeModel] = arg("The modes, each at most once.", validator=_validate_modes)
    volume_bundles: list[str] | None = arg(
        "Names of volume bundles in the same namespace, added to each run in this order.",
        default=None,
        validator=_validate_bundle_names,
    )


class ProfileResource(ObjectResource[ProfileModel]):
    kind = kinds.APPLICATION_PROFILE

    def expand(self, model: ProfileModel) -> Object:
        return {"spec": {"supportedModes": []} | to_api(model, "supported_modes", "volume_bundles")}

    def flatten(self, state: ProfileModel, live: Object) -> None:
        from_api(state, live.get("spec", {}), "supported_modes", "volume_bundles")

    def modify_plan(self, ctx: Context[ProfileModel], plan: Plan[ProfileModel]) -> None:
        super().modify_plan(ctx, plan)
        if plan.changed("supported_modes", "name", "namespace"):
            content = {"spec": to_api(plan.new, "supported_modes")} if known(plan.new, "supported_modes") else None
            self.api.get(PlannedContent)[self.kind, plan.new.namespace, plan.new.name] = content

    def validate_plan(self, ctx: Context[ProfileModel], plan: Plan[ProfileModel]) -> None:
        new = plan.new
        if not plan.changed() or plan.replace_attributes:
            return
        if len(new.name) > 63:
            ctx.warn(
                "No run can use this profile: its name is too long for a label's value.",
                "Use up to 63 characters.",
                code="invalid_profile_name",
                at="name",
            )
        elif any(mode.name == "Slurm" for mode in new.supported_modes) and not _can_name_service(new.name):
            hint = "Use up to 49 characters, with a letter first and no dot."
            ctx.warn(
                "No Slurm run can use this profile: its name is not valid as the start of a Service's name.",
                hint,
                code="invalid_profile_name",
                at="name",
            )
        wanted = [(_TEMPLATES[mode.name], mode.template) for mode in new.supported_modes]
        wanted += [(kinds.VOLUME_BUNDLE, name) for name in new.volume_bundles or ()]
        for label in self.find_missing(ctx, wanted, new.namespace):
            ctx.warn(
                f"The profile {new.name} names {label}, which does not exist.",
                "Runs that need it will fail. If this configuration creates it, refer to that resource's `name`.",
                code="missing_reference",
            )
        super().validate_plan(ctx, plan)


def _can_name_service(name: str) -> bool:
    return len(name) <= 49 and name[0].isalpha() and "." not in name


class ProfileDataSourceModel(Model):
    """Reads an existing application profile."""

    name: str = arg("The profile's name.", validator=dns_subdomain)
    namespace: str = arg("Its namespace.", default="default", validator=dns_label)
    id: str = output("Its namespace and name, as `NAMESPACE/NAME`.")
    uid: str = output("The identifier that the cluster gave it.")
    labels: dict[str, str] = output("All of its labels.")
    annotations: dict[str, str] = output("All of its annotations.")
    supported_modes: list[SupportedModeModel] = output("The modes that may be launched from it.")
    volume_bundles: list[str] = output("The names of its volume bundles.")


class ProfileDataSource(DataSource[ProfileDataSourceModel, Clients]):
    def read(self, ctx: Context[ProfileDataSourceModel], state: ProfileDataSourceModel) -> None:
        live = Kube(self.api.get(Cluster), ctx).get(kinds.APPLICATION_PROFILE, state.namespace, state.name)
        from_api(state, live["metadata"], "uid", "labels", "annotations")
        from_api(state, live.get("spec", {}), "supported_modes", "volume_bundles")
        for mode in state.supported_modes:
            mode.required_flags = mode.required_flags or []
        state.id = f"{state.namespace}/{state.name}"
