"""muster_emrcontainers_job_template."""

import contextlib
import re
from typing import ClassVar, Literal

from resources.common.aws.base import AwsModel, best_effort
from resources.common.aws.consistency import wait_until_created, wait_until_deleted
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.aws.tags import TAGS_DOC, check_tags
from resources.common.dropped_settings import warn_of_unsupported
from resources.emr.jobs import JobDriver, without_defaults
from resources.emr.listing import BY_ID, Findable, TemplateFilter
from resources.emr.service import TEMPLATE, EmrResource, absence, check_name
from tfplugin import (
    Context,
    Model,
    NotFoundError,
    Plan,
    ProviderError,
    Timeouts,
    arg,
    block,
    clone,
    config_validator,
    each,
    known,
    length,
    matches,
)


class InnerConfiguration(Model):
    classification: str | None = arg("The part, such as `export`.", default=None, null_means="")
    properties: dict[str, str] | None = arg("Its settings.", default=None, validator=length(0, 100))

    @config_validator
    def classified(self) -> None:
        if not self.classification:
            raise ProviderError("The service requires it.", "Name the part, such as export.", at="classification")


class Configuration(Model):
    classification: str = arg("The file, such as `spark-defaults`.", validator=length(1, 1024))
    properties: dict[str, str] | None = arg("Its settings.", default=None, validator=length(0, 100))
    configurations: list[InnerConfiguration] = block("Parts of the file.", max_items=100)


class CloudWatchLogs(Model):
    log_group_name: str = arg("The log group.", validator=length(1, 512))
    log_stream_name_prefix: str | None = arg("How the streams' names start.", default=None, null_means="")


class S3Logs(Model):
    log_uri: str = arg("Where logs go, such as `s3://bucket/logs`.", validator=length(1, 10280))


class Monitoring(Model):
    API_NAMES: ClassVar[Names] = {"persistent_app_ui": "persistentAppUI"}

    persistent_app_ui: str | None = arg(
        "Whether EMR keeps the Spark UI after a run: `ENABLED` (the service's default) or `DISABLED`.",
        computed=True,
        null_means="ENABLED",
        validator=matches(r"ENABLED|DISABLED|\$\{\w+\}", "ENABLED, DISABLED or a parameter"),
    )
    cloud_watch_monitoring_configuration: CloudWatchLogs | None = block("Logs in CloudWatch.", as_list=True)
    s3_monitoring_configuration: S3Logs | None = block("Logs in S3.", as_list=True)


class Overrides(Model):
    application_configuration: list[Configuration] = block("Settings of Spark and its kin.", max_items=100)
    monitoring_configuration: Monitoring | None = block("Logs and the Spark UI.", as_list=True)


class Parameter(Model):
    type: Literal["STRING", "NUMBER"] = arg("The kind of value.", default="STRING")
    default_value: str | None = arg(
        "The value for a run that gives none. Without it, each run must give one.",
        default=None,
        validator=length(1, 1024),
    )

    @config_validator
    def numeric(self) -> None:
        value = self.default_value
        if self.type == "NUMBER" and value and not re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", value):
            raise ProviderError("It is not a number.", "Give a number, or use the type STRING.", at="default_value")


class TemplateData(Model):
    execution_role_arn: str = arg(
        "The ARN of the IAM role that jobs run as.",
        validator=matches(
            r"arn:aws[\w-]*:iam::(\d{12})?:role/\S+|.*\$\{\w+\}.*", "the ARN of an IAM role, or a parameter"
        ),
    )
    release_label: str = arg(
        "The EMR release, such as `emr-7.2.0-latest`.",
        validator=matches(r"[\w./-]{1,64}|\$\{\w+\}", "a release label such as emr-7.2.0-latest, or a parameter"),
    )
    job_driver: JobDriver = block("What runs. Give one of the two drivers.", as_list=True)
    configuration_overrides: Overrides | None = block("Settings and logs.", as_list=True)
    parameter_configuration: dict[str, Parameter] | None = arg(
        "Parameters by name. Other values of the template use one as `$${Name}`, which HCL reads as `${Name}`.",
        default=None,
        validator=each(matches(r"[\w.#-]{1,512}", "letters, digits and . _ # -")),
    )
    job_tags: dict[str, str] | None = arg("Tags for the runs.", default=None, validator=check_tags)


class Template(AwsModel):
    """Stores the values of a job run, with parameters for those that vary.

    EMR cannot edit or retag a template. It keeps the `default_tags` that it was made with.
    """

    name: str = arg("The template's name, which need not be unique.", requires_replace=True, validator=check_name)
    tags: dict[str, str | None] = arg(
        TAGS_DOC, default={}, validator=check_tags, replace_doc="unless `tags_all` stays the same"
    )
    job_template_data: TemplateData = block(
        "What runs made from the template get.", as_list=True, requires_replace=True
    )
    kms_key_arn: str | None = arg(
        "A KMS key that encrypts the template.",
        default=None,
        null_means="",
        requires_replace=True,
        validator=matches(r"(arn:aws[\w-]*:kms:\S+:key/\S+)?", "the ARN of a KMS key, not an alias"),
    )


class TemplateResource(Findable[Template], EmrResource[Template]):
    kind = TEMPLATE
    moves_from = ("aws_emrcontainers_job_template",)
    import_id_format = "TEMPLATE_ID"
    identity, list_config = BY_ID, TemplateFilter
    timeouts = Timeouts(delete="90m")

    def modify_plan(self, ctx: Context[Template], plan: Plan[Template]) -> None:
        super().modify_plan(ctx, plan)
        if plan.old and plan.changed("tags_all"):
            _plan_tags(ctx, plan)
        if plan.old and plan.changed("job_template_data") and known(plan.config, "job_template_data"):
            plan.requires_replace("job_template_data", _essence(plan.old) != _essence(plan.new))

    def create(self, ctx: Context[Template], new: Template) -> None:
        self.make(ctx, new, to_api(new))
        wait_until_created(ctx, lambda: self.describe(ctx, new))

    def read(self, ctx: Context[Template], state: Template) -> None:
        found = self.describe(ctx, state)
        data, skip = found["jobTemplateData"], []
        if error := found.get("decryptionError"):
            problem = ProviderError(
                f"The job template {state.id} cannot be decrypted: {error}", "Restore access to its key."
            )
            if ctx.importing:
                raise problem
            ctx.warn(problem.summary, problem.detail)
            skip = ["job_template_data"]
        elif ctx.importing or not _monitoring(state):  # a block of defaults alone is none
            overrides = data.get("configurationOverrides")
            if "monitoringConfiguration" not in (essence := without_defaults(overrides)):
                data["configurationOverrides"] = essence
        held = None if ctx.importing else clone(state)
        from_api(state, found, skip=skip)
        if held and _essence(held) == _essence(state):  # the service keeps no empty block
            state.job_template_data = held.job_template_data
        read = self.tags.read_own if held else self.tags.read  # another's tag could be removed only by a replacement
        read(state, found.get("tags"))

    def update(self, ctx: Context[Template], old: Template, new: Template) -> None:
        """Only the spelling has changed."""
        self.describe(ctx, old)

    def validate_plan(self, ctx: Context[Template], plan: Plan[Template]) -> None:
        with best_effort("read the template"):
            if plan.replaced and _nests_deeper(self.describe(ctx, plan.replaced)):
                deep = "applicationConfiguration.configurations.configurations"
                warn_of_unsupported(ctx, f"The job template that replaces {plan.replaced.id}", deep)
        held, wanted = _arguments(plan.old) if plan.old else [], _arguments(plan.new)
        if held != wanted and sorted(held) == sorted(set(wanted)):
            ctx.warn(
                "The stored template has its entry_point_arguments in another order, or lacks repeated ones.",
                "If hashicorp/aws made it, that is because it sends them as a set. The replacement has them as "
                "they are written. To keep the template, write them in the order that the plan shows.",
                at="job_template_data",
            )

    def delete(self, ctx: Context[Template], old: Template) -> None:
        self.describe(ctx, old)
        with contextlib.suppress(NotFoundError), absence():  # as it is after an answer that was lost
            self.service(ctx, old).call("delete_job_template", id=old.id)
        wait_until_deleted(ctx, lambda: self.describe(ctx, old))


def _plan_tags(ctx: Context[Template], plan: Plan[Template]) -> None:
    """A new template has a new id, which starts its runs again: too much for a provider's default tag."""
    if plan.changed("tags"):
        plan.requires_replace("tags")
        return
    if known(plan.new, "tags_all"):
        detail = "EMR cannot retag a template. To give it today's default_tags, apply with -replace."
        ctx.warn("A job template keeps the default tags that it was made with.", detail)
    plan.keep_prior("tags_all")


def _nests_deeper(found: Json) -> bool:
    files = found["jobTemplateData"].get("configurationOverrides", {}).get("applicationConfiguration", [])
    return any(part.get("configurations") for file in files for part in file.get("configurations", []))


def _essence(template: Template) -> Json:
    """Equal for templates that differ only by blocks which are empty, or spell out a default."""
    data = to_api(template.job_template_data)
    return data | {"configurationOverrides": without_defaults(data.get("configurationOverrides"))}


def _monitoring(template: Template) -> Monitoring | None:
    overrides = template.job_template_data.configuration_overrides
    return overrides.monitoring_configuration if overrides else None


def _arguments(template: Template) -> list[str]:
    driver = template.job_template_data.job_driver.spark_submit_job_driver
    return (driver.entry_point_arguments or []) if driver else []
