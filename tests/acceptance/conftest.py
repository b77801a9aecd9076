import pytest

from resources.catalog import MUSTER
from tests.sandbox.batch import Batch
from tests.sandbox.kubernetes import Kubernetes
from tfplugin.testing import Host


@pytest.fixture
def batch(sandbox):
    service = sandbox.get(Batch)
    service.reset()
    yield service
    service.reset()


@pytest.fixture
def manage(monkeypatch):
    """`manage(service, address)` gives a resource whose commands run in this process."""

    def make(service, address, **settings):
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        return Host(MUSTER, **settings).manage(address.partition(".")[0])

    return make


@pytest.fixture
def cluster(sandbox):
    started = sandbox.get(Kubernetes)
    yield started
    started.intercept = None
