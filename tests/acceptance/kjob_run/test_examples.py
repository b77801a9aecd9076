from tests.sandbox.kubernetes import Kubernetes
from tests.unit.kjob_run.pods import Pod


def test_the_examples_run_on_the_example_profile(sandbox, workspace, tmp_path):
    cluster = sandbox.get(Kubernetes)
    namespace = cluster.namespace("run-examples")
    works = {}
    for name in ("kjob-profile", "kjob-runs", "kjob-slurm"):
        works[name] = workspace(cluster, env={"TF_VAR_namespace": namespace})
        works[name].use_example(name)
        works[name].apply(replan=name != "kjob-profile")

    assert works["kjob-runs"].outputs()["prepare_log"].startswith("research-job-")
    objects = [cluster.get(kind, namespace, works["kjob-slurm"].outputs()["name"]) for kind in ("jobs", "configmaps")]
    pod = Pod(tmp_path, objects, index=1)
    assert pod.run().stdout == (pod.work / "sweep-1.out").read_text() == "training with --lr 0.01 on 2 CPUs\n"
    for work in reversed(works.values()):
        work.destroy()
    assert cluster.holdings(namespace) == []


def test_one_apply_takes_an_empty_cluster_to_a_finished_torchrun_job(sandbox, workspace, tmp_path, cli):
    cluster = sandbox.get(Kubernetes)
    namespace = cluster.namespace("torchrun")
    work = workspace(cluster, cli=cli, env={"TF_VAR_namespace": namespace})
    work.use_example("kueue-torchrun")
    work.apply()
    job, files = (cluster.get(kind, namespace, work.outputs()["name"]) for kind in ("jobs", "configmaps"))
    assert (job["status"]["succeeded"], job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]) == (2, "gpu")
    [main] = job["spec"]["template"]["spec"]["containers"]
    assert main["resources"] == {
        "requests": {"cpu": "8", "memory": "32Gi"},
        "limits": {"memory": "32Gi", "nvidia.com/gpu": "2"},
    }

    job_id = work.state("muster_kjob_run.train")["slurm_job_id"]
    for index in (0, 1):
        pod = Pod(tmp_path, [job, files], index)
        pod.program("torchrun", 'echo "$SLURM_NODEID $1 $2 $4 $5"')
        meeting = f"--rdzv-id={job_id} --rdzv-endpoint=192.0.2.0:29500"
        assert pod.run().stdout == f"{index} --nnodes=2 --nproc-per-node=2 {meeting}\n"
    work.destroy()
    assert (cluster.holdings(namespace), cluster.get("clusterqueues", None, "training")) == ([], None)
