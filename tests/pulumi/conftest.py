import pytest

pytest.register_assert_rewrite("tests.pulumi.project")

from tests.pulumi.project import Project  # noqa: E402


@pytest.fixture
def project(sandbox, tmp_path):
    """Makes the test's Project: `project(package, service, ...)`."""
    return lambda package, *services, **options: Project(tmp_path, package, *services, **options)
