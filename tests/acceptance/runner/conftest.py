import pytest

from tests.sandbox.ec2 import REGIONS, Ec2


@pytest.fixture
def ec2(sandbox, monkeypatch):
    """The provider's region is us-west-1, so that a machine without one goes there under either name."""
    service = sandbox.get(Ec2)
    monkeypatch.setitem(service.env, "AWS_REGION", REGIONS[0])
    service.reset()
    service.ci.reset()
    yield service
    service.reset()
    service.ci.reset()
