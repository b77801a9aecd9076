import shutil

import pytest

from tests.boot import guest as guests


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    if not guests.can_isolate():
        pytest.skip("needs `unshare` and user namespaces")
    guests.build(folder := tmp_path_factory.mktemp("template"))
    return folder


@pytest.fixture
def guest(template, tmp_path):
    yield guests.Guest(template, tmp_path / "root")
    shutil.rmtree(tmp_path / "root")


@pytest.fixture(params=["cml", "github", "gitlab"])
def agent(request):
    return request.param
