"""Every example for Kubernetes, unedited, to its end. Each of their images is a local substitute."""

import re
from pathlib import Path

import pytest
import yaml

from tests.harness.shell import EXAMPLES
from tests.node.examples import IN_THE_SHELL, OWN_TESTS
from tests.pulumi.project import Project
from tests.sandbox.nodes import images


@pytest.fixture
def apply(workspace, lab):
    def example(name):
        tf = workspace(lab.cluster, env={"TF_VAR_namespace": lab.name})
        tf.use_example(name)
        tf.apply()
        return tf

    return example


@pytest.fixture
def profile(lab, apply):
    (lab.cluster.volume(lab.name, "datasets") / "cats.csv").touch()
    return apply("kjob-profile")


@pytest.mark.xdist_group("ray")
def test_kjob_runs(lab, apply, profile):
    tf = apply("kjob-runs")
    assert tf.outputs()["prepare_log"] == "['cats.csv']\n"
    assert re.search(r"'CPU': \d", tf.state("muster_kjob_run.tune")["logs"])
    _, *attach = tf.outputs()["attach"].split()
    assert "cats.csv" in lab.kubectl(*attach, input="ls $DATA_DIR; exit\n", terminal=True)
    tf.destroy()
    profile.destroy()
    assert lab.list("pods") == []


def test_kjob_slurm(apply, profile):
    tf = apply("kjob-slurm")
    assert "training with --lr 0.1 on 2 CPUs" in tf.outputs()["log"]
    tf.destroy()


def test_kueue_torchrun(lab, apply):
    tf = apply("kueue-torchrun")
    logs = "".join(lab.kubectl("logs", each["metadata"]["name"]) for each in lab.list("pods"))
    assert set(re.findall(r"rank (\d) counts 4 GPUs", logs)) == set("0123"), logs
    assert "counts 4 GPUs" in tf.outputs()["log"]
    assert [each["status"]["admission"]["clusterQueue"] for each in lab.list("workloads")] == ["training"]
    tf.destroy()


def test_pulumi(lab, tmp_path):
    project = Project(tmp_path, "muster", lab.cluster)
    project.write(**yaml.safe_load((EXAMPLES / "pulumi/Pulumi.yaml").read_text()) | {"name": "test"})
    project.run("config", "set", "namespace", lab.name)
    project.up()
    assert lab.kubectl("logs", f"job/{project.outputs()['job']}") == "trained\n"
    project.destroy()


def test_each_example_that_has_a_test_of_its_own_is_named_in_it():
    for name, pattern in OWN_TESTS.items():
        tests = "".join(each.read_text() for each in Path(__file__).parent.glob(pattern))
        assert re.search(rf"""["/]{name}["/]""", tests), name


def test_an_example_that_starts_a_container_has_a_test_of_its_own_or_a_check_of_its_log():
    starting = r'"muster_(kjob_run|kjob_start_run|cml_runner|machine)"'
    found = {name for name in IN_THE_SHELL if re.search(starting, (EXAMPLES / name / "main.tf").read_text())}
    assert found == {name for name, printed in IN_THE_SHELL.items() if printed}


def test_each_image_of_an_example_has_a_substitute():
    files = [each for name in (*OWN_TESTS, *IN_THE_SHELL) for each in (EXAMPLES / name).iterdir()]
    named = {name for each in files for name in re.findall(r"""image *[=:] *"?([\w./-]+:[\w.-]+)""", each.read_text())}
    assert named and named <= set(images.SUBSTITUTES | images.RECIPES)
