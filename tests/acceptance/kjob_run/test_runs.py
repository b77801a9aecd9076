"""muster_kjob_run under the real CLI, on a real API server."""

import pytest

from tests.sandbox.kubernetes.node import Outcome
from tests.unit.kjob_run.pods import Pod

IT = "muster_kjob_run.it"
SCRIPT = (
    "#!/bin/bash\r\n#SBATCH --array 0,6-7%3\r\n#SBATCH --mem=4000 -p q\r\n#SBATCH -o out-%a.txt\r\n"
    "srun python train.py --lr 0.1 ${SLURM_ARRAY_TASK_ID}\r\n"
)


def every_mode(lab):
    lab.add_kueue("workloadpriorityclasses", "WorkloadPriorityClass", None, lab.name, value=10)
    job = {"cmd": ["sh", "-c", "echo hi"], "request": {"cpu": 0.5}, "completions": 2, "time": "1:30:00"}
    return (
        lab.run("job", localqueue="q", priority=lab.name, pod_template_label={"a": "b"}, **job)
        + lab.run("pod", "interactive")
        + lab.run("ray", "RayJob", cmd=["python", "x.py"], replicas={"g": 2})
        + lab.run("cluster", "RayCluster", max_replicas={"g": 9})
        + lab.run("slurm", "Slurm", script=SCRIPT, profile="strict")
    )


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "attached"), ("tofu", "attached"), ("terraform", "binary")])
def test_every_mode(lab, workspace, tmp_path, cli, mode):
    work = workspace(lab.cluster, cli=cli, mode=mode, env={"USER": "ada"})
    work.apply(every_mode(lab))
    runs = {address.rpartition(".")[2]: work.state(address) for address in work.addresses()}
    assert {label: (run["name"][:-5], run["status"]) for label, run in runs.items()} == {
        "job": ("p-job-", "Succeeded"),
        "pod": ("p-interactive-", "Ready"),
        "ray": ("p-rayjob-", "Succeeded"),
        "cluster": ("p-raycluster-", "Ready"),
        "slurm": ("strict-slurm-", "Succeeded"),
    }
    assert runs["job"]["id"] == f"{lab.name}/{runs['job']['name']}"
    assert runs["slurm"]["logs"].startswith(f"{runs['slurm']['name']}-0-")

    job = lab.get("jobs", runs["job"]["name"])
    assert job["metadata"]["labels"] == {
        "kjobctl.x-k8s.io/profile": "p",
        "kjobctl.x-k8s.io/mode": "Job",
        "kueue.x-k8s.io/queue-name": "q",
        "kueue.x-k8s.io/priority-class": lab.name,
        "kueue.x-k8s.io/max-exec-time-seconds": "5414",  # later than the Pods' deadline, which keeps their logs
    }
    main = job["spec"]["template"]["spec"]["containers"][0]
    assert (main["command"], main["resources"]) == (["sh", "-c", "echo hi"], {"requests": {"cpu": "500m"}})
    assert {"name": "USER_ID", "value": "ada"} in main["env"]
    assert lab.get("pods", runs["pod"]["name"])["metadata"]["labels"]["team"] == "x"
    assert lab.get("rayjobs", runs["ray"]["name"])["spec"]["entrypoint"] == "python x.py"
    assert lab.get("rayclusters", runs["cluster"]["name"])["spec"]["workerGroupSpecs"][0]["maxReplicas"] == 9

    job, files, service = (lab.get(kind, runs["slurm"]["name"]) for kind in ("jobs", "configmaps", "services"))
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in (files, service)] == [job["metadata"]["uid"]] * 2
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "q"
    assert files["data"]["script"] == SCRIPT
    pod = Pod(tmp_path, [job, files], index=2)
    (pod.work / "train.py").write_text("import sys; print(*sys.argv[1:])")
    assert pod.run().stdout == (pod.work / "out-7.txt").read_text() == "--lr 0.1 7\n"

    work.destroy()
    assert lab.leftovers() == []


def test_what_starts_a_new_run(lab, workspace):
    work = workspace(lab.cluster)
    work.apply(lab.run(request={"cpu": "0.5"}, time="60", labels={"a": "1", "b": "2"}), replan=False)
    first = work.state(IT)
    respelt = {"request": {"cpu": "500m"}, "time": "1:00:00"}
    work.assert_no_changes(lab.run(**respelt, labels={"a": "1", "b": "2"}))

    lab.cluster.must("PATCH", lab.path("jobs", first["name"]), {"metadata": {"labels": {"a": "x", "theirs": "1"}}})
    amended = respelt | {"labels": {"a": "1"}, "annotations": {"note": "n"}, "wait": False}
    assert work.apply(lab.run(**amended)).actions == {IT: "update"}
    meta = lab.get("jobs", first["name"])["metadata"]
    assert [meta["labels"].get(key) for key in ("a", "b", "theirs")] == ["1", None, "1"]
    assert (meta["annotations"]["note"], work.state(IT)["logs"]) == ("n", first["logs"])

    assert work.plan(lab.run(**amended, cmd=["x"])).actions == {IT: "replace"}
    assert work.apply(lab.run(**respelt, triggers={"day": "2"}), replan=False).actions == {IT: "replace"}
    assert [each["metadata"]["name"] for each in lab.list("jobs")] == [work.state(IT)["name"]]
    assert len(lab.jobs_started()) == 2
    work.forget(IT)
    assert work.import_(IT, first["id"], fails=True).error("import_unsupported")


def test_a_run_that_the_cluster_removes_is_not_repeated(lab, workspace, sandbox):
    lab.set_job_spec(ttlSecondsAfterFinished=0)
    work = workspace(lab.cluster)
    work.apply(lab.run(mode="Slurm", script="echo hi"), replan=False)
    sandbox.wait(lambda: not lab.leftovers())
    assert not work.apply(replan=False).actions
    assert (work.state(IT)["status"], len(lab.jobs_started())) == ("Succeeded", 1)
    assert "ran in the sandbox" in work.state(IT)["logs"]
    work.destroy()


def test_without_waiting(lab, workspace, sandbox):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(None))
    work = workspace(lab.cluster)
    labels = ("fails", "live", "orphans", "usurped")
    work.apply("".join(lab.run(label, "Slurm", script="echo hi", wait=False) for label in labels), replan=False)
    names = {label: work.state(f"muster_kjob_run.{label}")["name"] for label in labels}
    sandbox.wait(lambda: all(each["status"].get("ready") for each in lab.list("jobs")))

    lab.steer(Outcome(2, "boom\n"), names["fails"])
    lab.cluster.must("DELETE", lab.path("jobs", names["orphans"]))
    lab.cluster.must("DELETE", lab.path("jobs", names["usurped"]), {"propagationPolicy": "Foreground"})
    sandbox.wait(lambda: len(lab.list("jobs")) == 2 and not lab.get("configmaps", names["usurped"]))
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}
    theirs = {"metadata": {"name": names["usurped"]}, "spec": {"suspend": True, "template": {"spec": pod}}}
    lab.cluster.must("POST", lab.path("jobs"), theirs)
    sandbox.wait(
        lambda: "Failed" in [c["type"] for c in lab.get("jobs", names["fails"])["status"].get("conditions", ())]
    )

    assert not work.apply(replan=False).actions
    states = [work.state(f"muster_kjob_run.{label}") for label in labels]
    assert [each["status"] for each in states] == ["Failed", "Running", "Deleted", "Deleted"]
    assert (states[0]["logs"], "exited with code 2" in states[0]["status_reason"]) == ("boom\n", True)
    work.destroy()
    sandbox.wait(lambda: lab.leftovers() == [f"jobs/{names['usurped']}"])


def test_unknown_inputs(lab, workspace):
    work = workspace(lab.cluster)
    later = 'resource "terraform_data" "x" { input = { script = "#SBATCH -A lab -N2\\nsrun true", cpus = 2 } }\n'
    extra = "script = terraform_data.x.output.script\ncpus_per_task = terraform_data.x.output.cpus"
    calls = len(lab.cluster.calls)
    hcl = later + lab.run(mode="Slurm", extra=extra, ignore_unknown_flags=True)
    assert work.plan(hcl).actions[IT] == "create"
    assert len(lab.cluster.calls) == calls
    work.apply()
    assert lab.get("jobs", work.state(IT)["name"])["spec"]["completions"] == 2


def test_mistakes_that_need_no_cluster(lab, workspace):
    work = workspace()
    mistakes = [
        ("unknown_directive", "script", "Line 3", {"mode": "Slurm", "script": "#!/bin/bash\n\n#SBATCH --acount=x\n"}),
        ("array_too_large", "array", "10,000", {"mode": "Slurm", "script": "true", "array": "0-999999999"}),
        ("missing_script", None, "script:", {"mode": "Slurm"}),
        ("flag_not_in_mode", "nodes", "Job", {"nodes": 2}),
        ("invalid_time_limit", "time", "'1h'", {"time": "1h"}),
        ("invalid_quantity", "request", "'lots'", {"request": {"cpu": "lots"}}),
        ("reserved_key", None, "localqueue", {"labels": {"kueue.x-k8s.io/queue-name": "q"}}),
    ]
    result = work.validate("".join(lab.run(f"r{i}", **each[-1]) for i, each in enumerate(mistakes)), fails=True)
    assert [code for code, at, fact, _ in mistakes if fact not in result.error(code, at)] == []
    assert "--acount" in result.error("unknown_directive")
    ignoring = lab.run(mode="Slurm", script="#SBATCH --share\ntrue", ignore_unknown_flags=True)
    assert "--share" in work.plan(ignoring).warning("ignored_directives")


def test_mistakes_that_the_cluster_shows_start_nothing(lab, workspace):
    work = workspace(lab.cluster)
    mistakes = [
        ("missing_kjob_object", f"ApplicationProfile {lab.name}/nope", {"profile": "nope"}),
        ("missing_kueue_object", f"LocalQueue {lab.name}/gpu", {"mode": "Slurm", "script": "#SBATCH -p gpu\ntrue"}),
        ("missing_kueue_object", "WorkloadPriorityClass nope", {"priority": "nope"}),
        ("missing_required_flag", "cmd", {"profile": "strict"}),
        ("unknown_worker_group", "'h'", {"mode": "RayCluster", "replicas": {"h": 1}}),
        ("api_error", "HugePages require cpu or memory", {"mode": "Interactive", "request": {"hugepages-2Mi": "2Mi"}}),
    ]
    result = work.apply("".join(lab.run(f"r{i}", **each[-1]) for i, each in enumerate(mistakes)), fails=True)
    assert [fact for code, fact, _ in mistakes if fact not in result.error(code)] == []
    assert (work.addresses(), lab.leftovers()) == ([], [])
    work.apply(lab.run(localqueue="x", priority="x", skip_localqueue_validation=True, skip_priority_validation=True))


def test_a_run_that_its_queue_holds(lab, workspace, sandbox):
    """Kueue admits a Job by clearing `suspend`. The script is as an editor on Windows may save it."""
    lab.set_job_spec(suspend=True)
    work = workspace(lab.cluster)
    script = "#!/bin/bash\n#SBATCH -J größe\necho 'é 日本'\n"
    saved = "\ufeff" + script.replace("\n", "\r\n") + "\r\n\r\n"
    work.apply(lab.run(mode="Slurm", script=saved, wait=False))
    name = work.state(IT)["name"]
    assert (work.state(IT)["status"], lab.get("configmaps", name)["data"]["script"]) == ("Suspended", saved)

    lab.cluster.must("PATCH", lab.path("jobs", name), {"spec": {"suspend": False}})
    sandbox.wait(lambda: lab.get("jobs", name)["status"].get("completionTime"))
    assert not work.apply(lab.run(mode="Slurm", script=script, wait=False), replan=False).actions
    assert work.state(IT)["status"] == "Succeeded"


@pytest.mark.parametrize("mode", ["Job", "Interactive"])
@pytest.mark.parametrize("limits", [{}, {"nvidia.com/gpu": "1", "cpu": "1", "memory": "8Gi"}])
def test_request_chooses_devices_and_raises_lower_limits(lab, run, mode, limits):
    spec = {"containers": [{"name": "main", "image": "i", "resources": {"limits": limits}}]}
    lab.set_job_spec(template={"spec": spec})
    for template in lab.list("podtemplates"):
        lab.cluster.must("PATCH", lab.path("podtemplates", template["metadata"]["name"]), {"template": {"spec": spec}})
    exact = {"nvidia.com/gpu": "2", "hugepages-2Mi": "4Mi"}
    run.apply(lab.arguments(mode, request=(request := exact | {"cpu": "4", "memory": "1Gi"})))
    [pod] = lab.list("pods")
    raised = {"cpu": "4", "memory": "8Gi"} if limits else {}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": request, "limits": exact | raised}


@pytest.mark.parametrize("wanted", [{"gpu": "2"}, {"nvidia.com/gpu": "0.5"}])
def test_a_request_that_kubernetes_would_refuse_fails_the_plan(lab, run, wanted):
    assert run.plan(lab.arguments(request=wanted), fails=True).paths == ["request"]
