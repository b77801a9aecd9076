"""Configurations that the EMR tests vary."""

from tests.harness.hcl import nested, resource
from tests.sandbox.restjson import Refusal

ROLE = "arn:aws:iam::123456789012:role/spark"
CLUSTER = "muster_emrcontainers_virtual_cluster.it"
TEMPLATE = "muster_emrcontainers_job_template.it"
ENDPOINT = "muster_emrcontainers_managed_endpoint.it"
RUN = "muster_emrcontainers_job_run.it"
EXPIRED = [Refusal("ExpiredTokenException", "The security token included in the request is expired", 403)] * 100
"""Faults that last until they are withdrawn."""
JOB = f'execution_role_arn = "{ROLE}"\nrelease_label = "emr-7.2.0-latest"'


def provider_in(namespace):
    return {"id": "analytics", "type": "EKS", "info": {"eksInfo": {"namespace": namespace}}}


def driver(entry_point="s3://lake/job.py", *lines):
    return nested("job_driver.spark_submit_job_driver", f'entry_point = "{entry_point}"', *lines)


def cluster(*lines, namespace="spark-jobs", address=CLUSTER):
    place = nested("info.eks_info", f'namespace = "{namespace}"')
    return resource(
        address, 'name = "spark"', nested("container_provider", 'id = "analytics"', 'type = "EKS"', place), *lines
    )


def template(*data, more="", arguments='["a"]'):
    job = driver("s3://lake/job.py", f"entry_point_arguments = {arguments}")
    return resource(TEMPLATE, 'name = "nightly"', nested("job_template_data", JOB, job, *data), more)


def endpoint(cluster_id, *lines, name="notebooks"):
    return resource(ENDPOINT, f'name = "{name}"', f'virtual_cluster_id = "{cluster_id}"', JOB, *lines)


def bare_run(cluster_id, *lines, address=RUN):
    return resource(address, 'name = "job"', f'virtual_cluster_id = "{cluster_id}"', *lines)


def run(cluster_id, *lines, entry_point="s3://lake/job.py", address=RUN):
    return bare_run(cluster_id, JOB, driver(entry_point), *lines, address=address)
