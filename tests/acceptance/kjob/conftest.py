import pytest

from tests.sandbox.kubernetes import Kubernetes


@pytest.fixture
def cluster(sandbox):
    started = sandbox.get(Kubernetes)
    yield started
    started.intercept = None


@pytest.fixture
def ns(cluster):
    return cluster.namespace("objects")
