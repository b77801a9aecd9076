"""The muster_emrcontainers_job_template resource."""

import contextlib
import re
from typing import ClassVar, Literal

from resources.common.aws.base import AwsModel, best_effort
from resources.common.aws.consistency import wait_until_created, wait_until_deleted
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.aws.tags import TAGS_DOC, check_tags
from resources.common.dropped_settings import warn_of_unsupported
from resources.emr.base import TEMPLATE, EmrResource, check_name, translate_not_found
from resources.emr.jobs import JobDriver, without_defaults
from resources.emr.listing import BY_ID, ListResource, TemplateFilter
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
    replace_command,
)


class InnerConfiguration(Model):
    classification: str | None = arg("The part, such as `export`.", default=None, null_means="")
    properties: dict[str, str] | None = arg("Its settings.", default=None, validator=length(0, 100))

    @config_validator
    def classified(self) -> None:
        if not self.classification:
            hint = "Name the part, such as export."
            raise ProviderError("The service requires it.", hint, code="missing_argument", at="classification")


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
    application_configuration: list[Configuration] = block("Settings of Spark and other applications.", max_items=100)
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
            hint = "Give a number, or use the type STRING."
            raise ProviderError("It is not a number.", hint, code="wrong_type", at="default_value")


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

    EMR cannot edit or retag a template, so it keeps the `default_tags` that it was created with.
    """

    name: str = arg("The template's name, which need not be unique.", requires_replace=True, validator=check_name)
    tags: dict[str, str | None] = arg(
        TAGS_DOC, default={}, validator=check_tags, replace_doc="unless `tags_all` stays the same"
    )
    job_template_data: TemplateData = block(
        "The values that the template gives its runs.", as_list=True, requires_replace=True
    )
    kms_key_arn: str | None = arg(
        "A KMS key that encrypts the template.",
        default=None,
        null_means="",
        requires_replace=True,
        validator=matches(r"(arn:aws[\w-]*:kms:\S+:key/\S+)?", "the ARN of a KMS key, not an alias"),
    )


class TemplateResource(ListResource[Template], EmrResource[Template]):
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
            plan.requires_replace("job_template_data", _normalized(plan.old) != _normalized(plan.new))

    def create(self, ctx: Context[Template], new: Template) -> None:
        self.send_create(ctx, new, to_api(new))
        wait_until_created(ctx, lambda: self.describe(ctx, new))

    def read(self, ctx: Context[Template], state: Template) -> None:
        found = self.describe(ctx, state)
        data, skip = found["jobTemplateData"], []
        if error := found.get("decryptionError"):
            summary, hint = f"The job template {state.id} cannot be decrypted: {error}", "Restore access to its key."
            if ctx.importing:
                raise ProviderError(summary, hint, code="cannot_decrypt")
            ctx.warn(summary, hint, code="cannot_decrypt")
            skip = ["job_template_data"]
        elif ctx.importing or not _monitoring(state):  # drop a monitoring block that has only defaults
            overrides = data.get("configurationOverrides")
            if "monitoringConfiguration" not in (normalized := without_defaults(overrides)):
                data["configurationOverrides"] = normalized
        stored = None if ctx.importing else clone(state)
        from_api(state, found, skip=skip)
        if stored and _normalized(stored) == _normalized(state):  # the service drops empty blocks
            state.job_template_data = stored.job_template_data
        read = self.tags.read_own if stored else self.tags.read  # removing someone else's tag would need a replacement
        read(state, found.get("tags"))

    def update(self, ctx: Context[Template], old: Template, new: Template) -> None:
        """Only check that the template exists: a change that reaches this point means the same to EMR."""
        self.describe(ctx, old)

    def validate_plan(self, ctx: Context[Template], plan: Plan[Template]) -> None:
        with best_effort("read the template"):
            if plan.replaced and _nests_deeper(self.describe(ctx, plan.replaced)):
                deep = "applicationConfiguration.configurations.configurations"
                warn_of_unsupported(ctx, f"The job template that replaces {plan.replaced.id}", deep)
        stored, wanted = _arguments(plan.old) if plan.old else [], _arguments(plan.new)
        if stored != wanted and sorted(stored) == sorted(set(wanted)):
            ctx.warn(
                "The stored template has its entry_point_arguments in another order, or lacks repeated ones.",
                "That happens if hashicorp/aws created it, which sends them as a set. The replacement will have them "
                "as they are written. To keep the template, write them in the order that the plan shows.",
                code="arguments_reordered",
                at="job_template_data",
            )

    def delete(self, ctx: Context[Template], old: Template) -> None:
        self.describe(ctx, old)
        with contextlib.suppress(NotFoundError), translate_not_found():  # a retry after a lost response finds it gone
            self.service(ctx, old).call("delete_job_template", id=old.id)
        wait_until_deleted(ctx, lambda: self.describe(ctx, old))


def _plan_tags(ctx: Context[Template], plan: Plan[Template]) -> None:
    """Replace the template for its own tags, but not for default tags: its new id would start its runs again."""
    if plan.changed("tags"):
        plan.requires_replace("tags")
        return
    if known(plan.new, "tags_all"):
        detail = f"EMR cannot retag a template. To give it the current default_tags, run {replace_command()}."
        ctx.warn("The job template keeps the default tags that it was created with.", detail, code="tags_not_updated")
    plan.keep_prior("tags_all")


def _nests_deeper(found: Json) -> bool:
    files = found["jobTemplateData"].get("configurationOverrides", {}).get("applicationConfiguration", [])
    return any(part.get("configurations") for file in files for part in file.get("configurations", []))


def _normalized(template: Template) -> Json:
    """Normalize a template's data, so that blocks which are empty or have only defaults make no difference."""
    data = to_api(template.job_template_data)
    return data | {"configurationOverrides": without_defaults(data.get("configurationOverrides"))}


def _monitoring(template: Template) -> Monitoring | None:
    overrides = template.job_template_data.configuration_overrides
    return overrides.monitoring_configuration if overrides else None


def _arguments(template: Template) -> list[str]:
    driver = template.job_template_data.job_driver.spark_submit_job_driver
    return (driver.entry_point_arguments or []) if driver else []
