"""Implements the four template resources that a profile's modes refer to."""

from typing import Any, ClassVar, TypeVar

from resources.clients.kube import Object
from resources.common.kube.objects import ObjectModel, ObjectResource
from resources.kjob import defaults, kinds, specs
from resources.kjob.planned import PlannedContent
from tfplugin import Context, Plan, arg, known

JOB = specs.DocumentType(defaults.CRD, specs.job_rules)
POD = specs.DocumentType(defaults.POD, specs.pod_rules, keeps_metadata=True)
RAY_JOB = specs.DocumentType(defaults.RAY_JOB, specs.ray_job_rules)
RAY_CLUSTER = specs.DocumentType(defaults.RAY_CLUSTER, specs.ray_cluster_rules)
_ANOTHER_MANAGER = "if it is from one `managedBy` to another"


def _spec_arg(kind: str, document_type: specs.DocumentType, replace_when: str = "") -> Any:
    return arg(
        f"What a {kind} has under `spec`, as YAML or JSON text. Layout, the server's defaults and the spelling of "
        "quantities make no difference.",
        validator=document_type.check,
        semantic_equals=document_type.same,
        replace_doc=replace_when,
    )


class TemplateModel(ObjectModel):
    spec: str = arg("Each subclass declares this again, with its own validator.")


class JobTemplateModel(TemplateModel):
    """The Job from which a profile's `Job` and `Slurm` modes start. A change does not affect earlier runs."""

    spec: str = _spec_arg("Job", JOB)


class PodTemplateModel(TemplateModel):
    """The Pod from which a profile's `Interactive` mode starts: a core PodTemplate, which needs no CRD."""

    spec: str = _spec_arg("Pod", POD)


class RayJobTemplateModel(TemplateModel):
    """The RayJob from which a profile's `RayJob` mode starts."""

    spec: str = _spec_arg("RayJob", RAY_JOB, _ANOTHER_MANAGER)


class RayClusterTemplateModel(TemplateModel):
    """The RayCluster from which a profile's `RayCluster` mode starts."""

    spec: str = _spec_arg("RayCluster", RAY_CLUSTER, _ANOTHER_MANAGER)


T = TypeVar("T", bound=TemplateModel)


class TemplateResource(ObjectResource[T]):
    document_type: ClassVar[specs.DocumentType]

    def expand(self, model: T) -> Object:
        return {"template": {"spec": specs.parse(model.spec)}}

    def flatten(self, state: T, live: Object) -> None:
        state.spec = self.document_type.flatten(live.get("template", {}).get("spec", {}), state.spec)

    def modify_plan(self, ctx: Context[T], plan: Plan[T]) -> None:
        super().modify_plan(ctx, plan)
        if plan.changed("spec", "name", "namespace"):
            content = self.expand(plan.new) if known(plan.new, "spec") else None
            self.api.get(PlannedContent)[self.kind, plan.new.namespace, plan.new.name] = content


class RayTemplateResource(TemplateResource[T]):
    def modify_plan(self, ctx: Context[T], plan: Plan[T]) -> None:
        super().modify_plan(ctx, plan)
        if plan.old and plan.changed("spec"):
            pairs = zip(_managers(plan.old.spec), _managers(plan.new.spec), strict=True)
            plan.requires_replace("spec", any(old and new and old != new for old, new in pairs))


def _managers(text: str) -> list[str | None]:
    spec = specs.parse(text)
    return [spec.get("managedBy"), spec.get("rayClusterSpec", {}).get("managedBy")]


class JobTemplateResource(TemplateResource[JobTemplateModel]):
    kind, document_type = kinds.JOB_TEMPLATE, JOB


class PodTemplateResource(TemplateResource[PodTemplateModel]):
    kind, document_type = kinds.POD_TEMPLATE, POD

    def merge(self, live: Object, model: PodTemplateModel) -> Object:
        """Replace the spec, but keep the Pod's metadata.

        Unlike the CRDs this kind has some, which `spec` cannot express.
        """
        return live | {"template": live.get("template", {}) | self.expand(model)["template"]}


class RayJobTemplateResource(RayTemplateResource[RayJobTemplateModel]):
    kind, document_type = kinds.RAY_JOB_TEMPLATE, RAY_JOB


class RayClusterTemplateResource(RayTemplateResource[RayClusterTemplateModel]):
    kind, document_type = kinds.RAY_CLUSTER_TEMPLATE, RAY_CLUSTER
