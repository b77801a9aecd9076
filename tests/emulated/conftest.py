import contextlib

import pytest

from tests.acceptance.runner.conftest import ec2  # noqa: F401
from tests.emulated.machine import Machine


@pytest.fixture
def machine(workspace, ec2, tmp_path):  # noqa: F811
    """`machine(agent, ...)`. Its console stays in the test's folder."""
    with contextlib.ExitStack() as stack:
        yield lambda agent, **options: stack.enter_context(Machine(workspace, ec2, tmp_path, agent, **options))


@pytest.fixture(params=["cml", "github", "gitlab"])
def agent(request):
    return request.param
