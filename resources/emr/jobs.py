"""The job driver blocks and the `configuration_overrides` document, which runs, templates and endpoints share."""

import json
from typing import Any

from resources.common.aws.api_documents import conform
from resources.common.aws.mapping import Json
from resources.common.documents import load_mapping
from resources.emr.base import SERVICE
from tfplugin import Model, Plan, arg, block, config_validator, each, exactly_one, length

OVERRIDES_DOC = (
    "The API's `ConfigurationOverrides`, as YAML or JSON text. Keys may be in any letter case, "
    "except the names of `properties`."
)


class SparkSubmit(Model):
    entry_point: str = arg("The script or JAR, such as `s3://bucket/job.py`.", validator=length(1, 256))
    entry_point_arguments: list[str] | None = arg(
        "Its arguments, in order.", default=None, validator=each(length(1, 10280))
    )
    spark_submit_parameters: str | None = arg(
        "Options for `spark-submit`.", default=None, null_means="", validator=length(0, 102400)
    )


class SparkSql(Model):
    entry_point: str | None = arg("The SQL file.", default=None, null_means="", validator=length(0, 256))
    spark_sql_parameters: str | None = arg(
        "Options for `spark-sql`.", default=None, null_means="", validator=length(0, 102400)
    )


class JobDriver(Model):
    spark_submit_job_driver: SparkSubmit | None = block("Run a Spark application.", as_list=True)
    spark_sql_job_driver: SparkSql | None = block("Run Spark SQL.", as_list=True)

    @config_validator
    def one_driver(self) -> None:
        exactly_one(self, "spark_submit_job_driver", "spark_sql_job_driver")


def expand_overrides(text: str | None) -> Json:
    """Parse the document for a request. This imports botocore."""
    if not text:
        return {}
    document = load_mapping(text, bare=True)
    found: Json = _pruned(conform(document, SERVICE, "ConfigurationOverrides", at="configuration_overrides"))
    return found


def check_overrides(text: str) -> None:
    if text:
        load_mapping(text)


def plan_overrides(plan: Plan[Any]) -> None:
    """Refuse a document that the service's model does not allow."""
    if plan.changed("configuration_overrides"):
        expand_overrides(plan.new.configuration_overrides)


def flatten_overrides(overrides: Json | None) -> str | None:
    normalized = without_defaults(overrides)
    return json.dumps(normalized, sort_keys=True, separators=(",", ":")) if normalized else None


def same_overrides(stored: str, other: str) -> bool:
    return without_defaults(expand_overrides(stored)) == without_defaults(expand_overrides(other))


def without_defaults(overrides: Json | None) -> Json:
    monitoring = dict((overrides or {}).get("monitoringConfiguration", {}))
    if monitoring.get("persistentAppUI") == "ENABLED":
        del monitoring["persistentAppUI"]
    found: Json = _pruned({**(overrides or {}), "monitoringConfiguration": monitoring})
    return found


def _pruned(value: Any) -> Any:
    """Return the value without empty lists and mappings, at any depth."""
    if isinstance(value, list):
        return [_pruned(item) for item in value]
    if isinstance(value, dict):
        items = ((key, _pruned(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in ([], {})}
    return value
