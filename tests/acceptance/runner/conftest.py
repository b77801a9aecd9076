import pytest

from tests.sandbox.ec2 import Ec2


@pytest.fixture
def ec2(sandbox):
    service = sandbox.get(Ec2)
    service.reset()
    service.ci.reset()
    yield service
    service.reset()
    service.ci.reset()
