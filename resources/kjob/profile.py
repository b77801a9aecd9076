"""Application profiles: which modes researchers may launch, and from which templates."""

from typing import Literal

from resources.clients import Clients
from resources.clients.kube import Cluster, Kube, Object
from resources.common.aws.mapping import from_api, to_api
from resources.common.kube.names import dns_label, dns_subdomain
from resources.common.kube.objects import ObjectModel, ObjectResource
from resources.kjob import kinds
from tfplugin import Context, DataSource, Model, Plan, ProviderError, arg, config_validator, distinct, output

Flag = Literal[
    "localqueue", "priority", "time", "pod-template-label", "pod-template-annotation",
    "cmd", "request", "parallelism", "completions", "replicas", "min-replicas", "max-replicas", "raycluster",
    "array", "cpus-per-task", "gpus-per-task", "mem-per-cpu", "mem-per-gpu", "mem-per-task", "nodes", "ntasks",
    "ntasks-per-node", "input", "output", "error", "job-name", "partition",
]  # fmt: skip

MAX_FLAGS = 14
_EVERYWHERE = ("localqueue", "priority", "time", "pod-template-label", "pod-template-annotation")
_REPLICAS = ("replicas", "min-replicas", "max-replicas")
_OWN_FLAGS = {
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


class Mode(Model):
    name: Literal["Interactive", "Job", "RayJob", "RayCluster", "Slurm"] = arg("The mode.")
    template: str = arg(
        "The name of a template in the same namespace: a pod template for `Interactive`, a job template for `Job` "
        "and `Slurm`, a Ray job template for `RayJob`, and a Ray cluster template for `RayCluster`.",
        validator=dns_subdomain,
    )
    required_flags: list[Flag] | None = arg(
        "Up to 14 flags that every run must set, as kjobctl spells them.",
        default=None,
        semantic_equals=lambda first, second: sorted(first) == sorted(second),
    )

    @config_validator
    def flags_fit(self) -> None:
        flags, allowed = self.required_flags or [], (*_EVERYWHERE, *_OWN_FLAGS[self.name])
        distinct(flags, "required flag")
        if len(flags) > MAX_FLAGS:
            raise ProviderError(f"It has {len(flags)} flags.", f"The limit is {MAX_FLAGS}.", at="required_flags")
        for flag in flags:
            if flag not in allowed:
                cause = f"The {self.name} mode has no flag {flag}, so no run could set it."
                raise ProviderError(cause, f"Choose from: {', '.join(allowed)}.", at="required_flags")
            if "raycluster" in flags and flag in ("localqueue", *_REPLICAS):
                raise ProviderError(f"No run can set both raycluster and {flag}.", "Remove one.", at="required_flags")


def _distinct_modes(modes: list[Mode]) -> None:
    distinct((mode.name for mode in modes), "mode")


def _bundle_names(names: list[str]) -> None:
    for name in names:
        dns_subdomain(name)
    distinct(names, "bundle")


class Profile(ObjectModel):
    """What kjob offers researchers under one name: the modes that they may launch, and the volumes that runs get."""

    supported_modes: list[Mode] = arg("The modes, each at most once.", validator=_distinct_modes)
    volume_bundles: list[str] | None = arg(
        "Names of volume bundles in the same namespace, added to each run in this order.",
        default=None,
        validator=_bundle_names,
    )


class ProfileResource(ObjectResource[Profile]):
    kind = kinds.APPLICATION_PROFILE

    def expand(self, model: Profile) -> Object:
        return {"spec": {"supportedModes": []} | to_api(model, "supported_modes", "volume_bundles")}

    def flatten(self, state: Profile, live: Object) -> None:
        from_api(state, live.get("spec", {}), "supported_modes", "volume_bundles")

    def validate_plan(self, ctx: Context[Profile], plan: Plan[Profile]) -> None:
        new = plan.new
        if not plan.changed() or plan.replace_attributes:
            return
        if len(new.name) > 63:
            ctx.warn("No run can use this profile: its name must fit a label.", "Use up to 63 characters.", at="name")
        elif any(mode.name == "Slurm" for mode in new.supported_modes) and not _can_name_service(new.name):
            hint = "Use up to 49 characters, with a letter first and no dot."
            ctx.warn("No Slurm run can use this profile: its name must start a Service's.", hint, at="name")
        wanted = [(_TEMPLATES[mode.name], mode.template) for mode in new.supported_modes]
        wanted += [(kinds.VOLUME_BUNDLE, name) for name in new.volume_bundles or ()]
        for label in self.find_missing(ctx, wanted, new.namespace):
            ctx.warn(
                f"The profile {new.name} names {label}, which does not exist.",
                "Runs that need it will fail. If this configuration makes it, refer to that resource's `name`.",
            )
        super().validate_plan(ctx, plan)


def _can_name_service(name: str) -> bool:
    return len(name) <= 49 and name[0].isalpha() and "." not in name


class FoundProfile(Model):
    """An application profile that is in the cluster already."""

    name: str = arg("The profile's name.", validator=dns_subdomain)
    namespace: str = arg("Its namespace.", default="default", validator=dns_label)
    id: str = output("Its namespace and name, as `NAMESPACE/NAME`.")
    uid: str = output("The identifier that the cluster gave it.")
    labels: dict[str, str] = output("All of its labels.")
    annotations: dict[str, str] = output("All of its annotations.")
    supported_modes: list[Mode] = output("The modes that may be launched from it.")
    volume_bundles: list[str] = output("The names of its volume bundles.")


class ProfileLookup(DataSource[FoundProfile, Clients]):
    def read(self, ctx: Context[FoundProfile], state: FoundProfile) -> None:
        live = Kube(self.api.get(Cluster), ctx).get(kinds.APPLICATION_PROFILE, state.namespace, state.name)
        from_api(state, live["metadata"], "uid", "labels", "annotations")
        from_api(state, live.get("spec", {}), "supported_modes", "volume_bundles")
        for mode in state.supported_modes:
            mode.required_flags = mode.required_flags or []
        state.id = f"{state.namespace}/{state.name}"
