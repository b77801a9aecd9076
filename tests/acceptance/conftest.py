import pytest

from tests.sandbox.batch import Batch
from tests.sandbox.kubernetes import Kubernetes


@pytest.fixture
def batch(sandbox):
    service = sandbox.get(Batch)
    service.reset()
    yield service
    service.reset()


@pytest.fixture
def cluster(sandbox):
    started = sandbox.get(Kubernetes)
    yield started
    started.intercept = None
