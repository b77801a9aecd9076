import pytest

from resources.catalog import MUSTER
from tests.acceptance.parallelcluster.support import Gateway, cluster, cluster_yaml, fresh_name, status
from tests.sandbox.parallelcluster import ParallelCluster
from tfplugin.testing import Host


@pytest.fixture(scope="session")
def service(sandbox):
    return sandbox.get(ParallelCluster)


@pytest.fixture
def gateway(service):
    with Gateway(service.url) as started:
        yield started


@pytest.fixture
def tf(workspace, service, gateway):
    """A workspace whose provider calls the API through the gateway."""
    made = workspace(service)
    made.write(f'provider "muster" {{\n endpoint = "{gateway.url}"\n}}\n', "provider.tf")
    return made


@pytest.fixture
def host(service, gateway, monkeypatch, time_scale):
    """A provider in this process, which calls the API through the gateway. Its `settings` may be edited."""
    for variable, value in service.moto.env.items():
        if variable.startswith("AWS_"):
            monkeypatch.setenv(variable, value)
    time_scale(0.2)  # the real server takes a second or two for some calls
    return Host(MUSTER, endpoint=gateway.url)


@pytest.fixture
def name(service):
    """A free name. Whatever has it at the end is deleted."""
    chosen = fresh_name()
    yield chosen
    service.steer(chosen, "run")
    for path in ("/clusters", "/images/custom"):
        service.call("DELETE", f"{path}/{chosen}")


@pytest.fixture
def applied_config(tf, service, name):
    """Applies a cluster of 10 nodes, and gives a maker of its later configurations."""

    def config(more="", check="off", **options):
        return cluster(name, cluster_yaml(service.subnet, **options), more, check)

    tf.apply(config(), replan=False)
    return config


@pytest.fixture(scope="module")
def standing(sandbox, service):
    """A running cluster with CloudWatch logs, made outside Terraform."""
    chosen = fresh_name()
    body = {"clusterName": chosen, "clusterConfiguration": cluster_yaml(service.subnet)}
    assert service.call("POST", "/clusters", body).status == 202
    sandbox.wait(lambda: status(service, chosen) == "CREATE_COMPLETE")
    yield chosen
    service.call("DELETE", f"/clusters/{chosen}")
