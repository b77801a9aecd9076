"""The four kinds of template that a profile's modes name."""

from typing import Any, ClassVar, TypeVar

from resources.clients.kube import Object
from resources.common.kube.objects import ObjectModel, ObjectResource
from resources.kjob import defaults, kinds, specs
from tfplugin import Context, Plan, arg

JOB = specs.Dialect(defaults.CRD, specs.job_rules)
POD = specs.Dialect(defaults.POD, specs.pod_rules, keeps_metadata=True)
RAY_JOB = specs.Dialect(defaults.RAY_JOB, specs.ray_job_rules)
RAY_CLUSTER = specs.Dialect(defaults.RAY_CLUSTER, specs.ray_cluster_rules)
_ANOTHER_MANAGER = "if it is from one `managedBy` to another"


def _spec(kind: str, dialect: specs.Dialect, replace_when: str = "") -> Any:
    return arg(
        f"What a {kind} has under `spec`, as YAML or JSON text. Layout, the server's defaults and the spelling of "
        "quantities make no difference.",
        validator=dialect.check,
        semantic_equals=dialect.same,
        replace_doc=replace_when,
    )


class Template(ObjectModel):
    spec: str = arg("Each kind declares its own.")


class JobTemplate(Template):
    """The Job from which a profile's `Job` and `Slurm` modes start. A change does not affect earlier runs."""

    spec: str = _spec("Job", JOB)


class PodTemplate(Template):
    """The Pod from which a profile's `Interactive` mode starts: a core PodTemplate, which needs no CRD."""

    spec: str = _spec("Pod", POD)


class RayJobTemplate(Template):
    """The RayJob from which a profile's `RayJob` mode starts."""

    spec: str = _spec("RayJob", RAY_JOB, _ANOTHER_MANAGER)


class RayClusterTemplate(Template):
    """The RayCluster from which a profile's `RayCluster` mode starts."""

    spec: str = _spec("RayCluster", RAY_CLUSTER, _ANOTHER_MANAGER)


T = TypeVar("T", bound=Template)


class TemplateResource(ObjectResource[T]):
    dialect: ClassVar[specs.Dialect]

    def expand(self, model: T) -> Object:
        return {"template": {"spec": specs.parse(model.spec)}}

    def flatten(self, state: T, live: Object) -> None:
        state.spec = self.dialect.text(live.get("template", {}).get("spec", {}), state.spec)


class RayTemplateResource(TemplateResource[T]):
    def modify_plan(self, ctx: Context[T], plan: Plan[T]) -> None:
        super().modify_plan(ctx, plan)
        if plan.old and plan.changed("spec"):
            pairs = zip(_managers(plan.old.spec), _managers(plan.new.spec), strict=True)
            plan.requires_replace("spec", any(old and new and old != new for old, new in pairs))


def _managers(text: str) -> list[str | None]:
    spec = specs.parse(text)
    return [spec.get("managedBy"), spec.get("rayClusterSpec", {}).get("managedBy")]


class JobTemplateResource(TemplateResource[JobTemplate]):
    kind, dialect = kinds.JOB_TEMPLATE, JOB


class PodTemplateResource(TemplateResource[PodTemplate]):
    kind, dialect = kinds.POD_TEMPLATE, POD

    def merge(self, live: Object, model: PodTemplate) -> Object:
        """Unlike the CRDs, this kind keeps the pod's own metadata, which `spec` cannot express."""
        return live | {"template": live.get("template", {}) | self.expand(model)["template"]}


class RayJobTemplateResource(RayTemplateResource[RayJobTemplate]):
    kind, dialect = kinds.RAY_JOB_TEMPLATE, RAY_JOB


class RayClusterTemplateResource(RayTemplateResource[RayClusterTemplate]):
    kind, dialect = kinds.RAY_CLUSTER_TEMPLATE, RAY_CLUSTER
