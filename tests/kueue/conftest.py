"""A cluster of its own, with the real Kueue and a simulated node."""

import pytest

from tests.acceptance.conftest import manage  # noqa: F401
from tests.acceptance.kjob_run.conftest import lab, run  # noqa: F401
from tests.acceptance.kueue.conftest import place  # noqa: F401
from tests.sandbox.kubernetes import Kubernetes, crds, kueue


class WithKueue(Kubernetes):
    label = "kueue"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        kueue.start(sandbox, self)

    def definitions(self):
        return kueue.definitions() + [each for each in crds.small() if each["spec"]["group"] != "kueue.x-k8s.io"]


@pytest.fixture
def cluster(sandbox):
    if not kueue.PROGRAM.exists():
        pytest.skip("run `make test-kueue`")
    started = sandbox.get(WithKueue)
    yield started
    started.intercept = None
