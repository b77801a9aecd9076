"""A bare word in YAML or JSON, where the service wants a string, is sent as written or refused with advice."""

import json

import pytest

from resources.catalog import MUSTER
from tests.acceptance.parallelcluster.support import cluster_yaml
from tests.contract.subject import Subject
from tests.harness.samples import SAMPLES
from tfplugin.testing import Host

WORDS = ["3.10", "0027", "12:30", "NO", "1e3"]
NUMBERS = ["3.10", "1e3", "1.0", "10000000000000000000000.10"]


@pytest.fixture
def sample(sandbox):
    """`sample(NAME)` gives an empty state at that sample's site."""
    made = []

    def start(name):
        (found,) = (each for each in SAMPLES if each.name == name)
        made.append(it := Subject(found, sandbox.get(found.site)))
        it.start_anew()
        return it

    yield start
    for each in made:
        each.clear()


def sent(it, **changes):
    """The request that made the object, which then plans no change."""
    with it.environment(it.site.env()):
        it.ours.apply(config := it.config() | changes)
        assert it.ours.plan(config).action is None
    return next(request.json for name, _, request in it.site.calls if it.site.makes(name))


@pytest.mark.parametrize(
    ("name", "argument"), [("batch_job", "container_overrides"), ("batch_job_definition", "container_properties")]
)
def test_batch(sample, name, argument):
    it, image = sample(name), '"image": "a", ' * name.endswith("definition")
    text = f'{{{image}"command": [{", ".join(NUMBERS)}]}}'
    (document,) = (each for key, each in sent(it, **{argument: text}).items() if key.startswith("container"))
    assert document["command"] == NUMBERS
    with it.environment(it.site.env()):
        assert it.ours.plan(it.config() | {argument: text.replace("3.10", "3.1")}).action


@pytest.mark.parametrize("name", ["emrcontainers_job_run", "emrcontainers_managed_endpoint"])
def test_emr(sample, name):
    properties = "".join(f"\n      {word}: {word}" for word in WORDS)
    text = f"applicationConfiguration:\n  - classification: spark-defaults\n    properties:{properties}"
    overrides = sent(it := sample(name), configuration_overrides=text)["configurationOverrides"]
    assert overrides["applicationConfiguration"][0]["properties"] == {word: word for word in WORDS}
    with it.environment(it.site.env()):
        assert it.ours.plan(it.config() | {"configuration_overrides": text.replace(": 3.10", ": 3.1")}).action


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize("field", ["args: [{}]", "workingDir: {}"])
@pytest.mark.parametrize("kind", ["job", "pod"])
def test_kjob(sample, kind, field, word):
    pod = f"restartPolicy: Never\ncontainers:\n  - name: c\n    image: a\n    {field.format(word)}\n"
    spec = pod if kind == "pod" else "template:\n  spec:\n" + "".join(f"    {line}\n" for line in pod.splitlines())
    it = sample(f"kjob_{kind}_template")
    with it.environment(it.site.env()):
        errors = it.ours.apply(it.config() | {"spec": spec}, fails=None).errors
    assert "in quotes" in errors or (not errors and f'"{word}"' in json.dumps(it.site.holdings()))


def test_a_kjob_quantity_and_a_key(sample):
    spec = "containers: [{name: c, image: a, resources: {limits: {memory: 0027}}}]\nnodeSelector: {3.10: a, NO: b}"
    pod = sent(sample("kjob_pod_template"), spec=spec)["template"]["spec"]
    assert (pod["containers"][0]["resources"]["limits"], list(pod["nodeSelector"])) == (
        {"memory": "0027"},
        ["3.10", "NO"],
    )


@pytest.mark.parametrize("word", ["3.10", "0027", "12:30", "NO"])
def test_what_parallelcluster_passes_on_to_slurm(word):
    def config(value):
        settings = f"\n  SlurmSettings:\n    CustomSlurmSettings:\n      - MaxTime: {value}\n      - MaxJobCount: 10"
        return {
            "cluster_name": "ab",
            "plan_check": "off",
            "cluster_configuration": cluster_yaml("s", scheduling=settings),
        }

    cluster = Host(MUSTER).manage("muster_cluster")
    refused = cluster.plan(config(word), fails=True)
    assert "in quotes" in refused.errors and refused.paths == ["cluster_configuration"]
    cluster.plan(config(f'"{word}"'))
    cluster.open(config(word) | {"id": "ab"})
    edited = config(word)["cluster_configuration"].replace("MaxCount: 10", "MaxCount: 20")
    assert cluster.plan(config(word) | {"cluster_configuration": edited}, refresh=False).action == "update"
