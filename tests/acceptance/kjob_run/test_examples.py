from tests.sandbox.kubernetes import Kubernetes
from tests.unit.kjob_run.support import Pod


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
    pod = Pod.of(tmp_path, objects, index=1)
    assert pod.run().stdout == (pod.work / "sweep-1.out").read_text() == "training with --lr 0.01 on 2 CPUs\n"
    for work in reversed(works.values()):
        work.destroy()
    assert cluster.holdings(namespace) == []
