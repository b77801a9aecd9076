"""By botocore's models, each field and choice of a type that we serve can be set, or its guide says that it cannot.

A new botocore fails here, and names what is new.
"""

import re

import botocore.session
import pytest

from resources.catalog import MUSTER
from resources.common.aws.mapping import mapped
from tests.paths import ROOT
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import resolve

OPERATIONS = {
    "batch_compute_environment": ("CreateComputeEnvironment", "UpdateComputeEnvironment"),
    "batch_job_queue": ("CreateJobQueue", "UpdateJobQueue"),
    "batch_scheduling_policy": ("CreateSchedulingPolicy", "UpdateSchedulingPolicy"),
    "batch_job_definition": ("RegisterJobDefinition",),
    "batch_job": ("SubmitJob",),
    "emrcontainers_virtual_cluster": ("CreateVirtualCluster", "UpdateVirtualCluster"),
    "emrcontainers_job_template": ("CreateJobTemplate",),
    "emrcontainers_managed_endpoint": ("CreateManagedEndpoint",),
    "emrcontainers_job_run": ("StartJobRun",),
}
BY_HANDLERS = {
    *("tags", "clientToken", "id", "computeEnvironment", "jobQueue", "configurationOverrides"),
    *("arrayProperties.size", "computeResources.updateToLatestImageVersion"),
}
"""What a handler puts in a request by itself. A document is held to the model, and so has all of it."""
READ_ONLY = {"computeResources.ec2Configuration.batchImageStatus", "eksConfiguration.accessEntry.status"}


def gaps(api, ours, path=""):
    """`ours` is None where no field of a model is mapped."""
    if path in BY_HANDLERS | READ_ONLY:
        return
    while api.type_name in ("list", "map"):
        api = api.member if api.type_name == "list" else api.value
    while hasattr(ours, "element"):
        ours = ours.element
    if ours is None and not any(each.startswith(f"{path}.") for each in BY_HANDLERS):
        yield path
    elif api.type_name == "structure" and (ours is None or ours.model):
        served = {key: each.shape for each, key in mapped(ours.python)} if ours else {}
        for name, member in api.members.items():
            yield from gaps(member, served.get(name), f"{path}.{name}".lstrip("."))
    elif ours.choices:
        yield from (f"{path}={choice}" for choice in api.enum if choice not in ours.choices)


def listed(name):
    """The type's rows of the guide's table."""
    guide = (ROOT / "docs" / "guides" / ("batch.md" if name.startswith("batch") else "emr.md")).read_text()
    table = guide.partition("## Fields without an argument")[2].partition("\n## ")[0]
    rows = re.findall(rf"^\| `muster_{name}` \|(.*?)\|", table, re.MULTILINE)
    return {field for row in rows for field in re.findall(r"`(.*?)`", row)}


def test_every_type_is_compared():
    ours = {name.removeprefix("muster_") for name in MUSTER.resources if re.match("muster_(batch|emr)", name)}
    assert ours == OPERATIONS.keys()


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_field_can_be_set_or_is_listed(name):
    service = botocore.session.Session().get_service_model("batch" if name.startswith("batch") else "emr-containers")
    ours = handler_shape(resolve(MUSTER.resources[f"muster_{name}"]))
    found = {gap for each in OPERATIONS[name] for gap in gaps(service.operation_model(each).input_shape, ours)}
    assert found == listed(name)
