import pytest

from tests.contract.subject import Subject
from tests.harness.samples import SAMPLES


@pytest.fixture(scope="module", params=SAMPLES, ids=lambda sample: sample.name)
def subject(request, sandbox):
    """A sample's tests run one after another, and share an object for as long as each leaves it sound."""
    made = Subject(request.param, sandbox.get(request.param.site))
    yield made
    made.clear()


@pytest.fixture
def bare(subject, request, tmp_path):
    """The sample, with the environment pointing at its site."""
    failures = request.session.testsfailed
    with subject.environment(subject.site.env() | {"TF_DATA_DIR": str(tmp_path)}):
        yield subject
    subject.site.sign_in()
    subject.sound &= request.session.testsfailed == failures


@pytest.fixture
def it(bare):
    """And with its object made."""
    bare.make()
    return bare


@pytest.fixture
def found(bare):
    """The same, for a type that can be imported."""
    if bare.handler.import_id_format is None:
        pytest.skip("it cannot be imported")
    bare.make()
    return bare
