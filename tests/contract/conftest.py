import os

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
def it(subject, request, tmp_path):
    """The sample, with its object made and the environment pointing at its site."""
    before, failures = dict(os.environ), request.session.testsfailed
    os.environ.update(subject.site.env(), TF_DATA_DIR=str(tmp_path))
    try:
        subject.make()
        yield subject
    finally:
        subject.site.intercept = None
        subject.site.sign_in()
        subject.sound &= request.session.testsfailed == failures
        os.environ.clear()
        os.environ.update(before)
