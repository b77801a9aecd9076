"""kjob's five modes, directly and through Kueue."""

import pytest

from tests.sandbox.nodes import images

RUN = "muster_kjob_run.it"
ON_A_WORKER = """
import ray, socket
ray.init()
task = ray.remote(num_cpus=1)(lambda: socket.gethostname())
open("/shared/out", "w").write(ray.get(task.remote()))
print("the answer is", 6 * 7)
"""


@pytest.fixture(params=["directly", "through Kueue"])
def way(request, lab):
    """The arguments that choose it."""
    lab.profile()
    if request.param == "directly":
        return {}
    lab.queue()
    return {"localqueue": "q"}


def finish(lab, tf, way):
    """Kueue has admitted the run if it was asked to, and a destroy leaves no Pod."""
    assert [bool(each["status"].get("admission")) for each in lab.list("workloads")] == [True] * bool(way)
    tf.destroy()
    # The operator deletes a finished RayJob's cluster by itself, and its Pods may still be on their way out.
    assert [each for each in lab.list("pods") if "-rayjob-" not in each["metadata"]["name"]] == []
    lab.wait(lambda: not lab.list("pods"), 120)


def test_interactive(lab, tf, way):
    tf.apply(lab.run(mode="Interactive", cmd=["bash"], **way))
    name = tf.state(RUN)["name"]
    assert lab.kubectl("exec", name, "--", "printenv", "PROFILE") == f"{lab.name}_p\n"
    lab.kubectl("attach", "-it", name, input="hostname > out; exit\n", terminal=True)
    assert (lab.shared / "out").read_text() == f"{name}\n"
    finish(lab, tf, way)


def test_job(lab, tf, way):
    tf.apply(lab.run(cmd=["sh", "-c", "hostname | tee $HOSTNAME"], completions=2, parallelism=2, **way))
    written = {each.read_text() for each in lab.shared.iterdir()}
    assert written == {f"{each['metadata']['name']}\n" for each in lab.list("pods")} and len(written) == 2
    assert tf.state(RUN)["logs"] in written
    finish(lab, tf, way)


def test_slurm(lab, tf, way):
    script = "#!/bin/bash\n#SBATCH --array=1-2 --ntasks=2 --output=%a.out\nsrun printenv SLURM_PROCID\n"
    tf.apply(lab.run(mode="Slurm", script=script, **way))
    assert [sorted((lab.shared / f"{each}.out").read_text().split()) for each in (1, 2)] == [["0", "1"]] * 2
    finish(lab, tf, way)


@pytest.mark.xdist_group("ray")
def test_ray_job(lab, tf, way):
    (lab.shared / "task.py").write_text(ON_A_WORKER)
    tf.apply(lab.run(mode="RayJob", cmd=["python", "/shared/task.py"], **way))
    assert "the answer is 42" in tf.state(RUN)["logs"] and "-worker-" in (lab.shared / "out").read_text()
    finish(lab, tf, way)


@pytest.mark.xdist_group("ray")
def test_ray_cluster_and_a_job_on_it(lab, tf, way):
    (lab.shared / "task.py").write_text(ON_A_WORKER)
    job = lab.run("job", "RayJob", "raycluster = muster_kjob_run.it.name", cmd=["python", "/shared/task.py"])
    tf.apply(lab.run(mode="RayCluster", **way) + job)
    assert (lab.shared / "out").read_text().startswith(f"{tf.state(RUN)['name']}-workers-")
    finish(lab, tf, way)


def test_a_failure_gives_the_exit_code_and_the_log(lab, tf):
    lab.profile(images.BUSYBOX)
    errors = tf.apply(lab.run(cmd=["sh", "-c", "echo $((40 + 2)) is wrong; exit 37"]), fails=True).errors
    assert "42 is wrong" in errors and "37" in errors


def test_kueue_runs_two_jobs_in_turn_when_its_quota_has_room_for_one(lab, tf):
    lab.profile(images.BUSYBOX)
    lab.queue(cpu=1)
    cmd = ["sh", "-c", "echo start >> order; sleep 3; echo end >> order"]
    tf.apply("".join(lab.run(label, cmd=cmd, request={"cpu": "1"}, localqueue="q") for label in "ab"))
    assert (lab.shared / "order").read_text().split() == ["start", "end"] * 2
