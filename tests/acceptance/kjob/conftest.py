import pytest


@pytest.fixture
def ns(cluster):
    return cluster.namespace("objects")
