import pytest

from tests.framework import toy


@pytest.fixture
def service():
    return toy.Service()


@pytest.fixture
def box(service):
    return toy.box(service)
