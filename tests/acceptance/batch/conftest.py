import pytest


@pytest.fixture
def tf(workspace, batch):
    return workspace(batch)
