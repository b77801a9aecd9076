"""Slurm runs on the real API server and Job controller."""

import pytest

from tests.released.record import stored_states
from tests.sandbox.kubernetes.node import Outcome

IT = "muster_kjob_run.it"
INDEX = "batch.kubernetes.io/job-completion-index"


def test_a_script_needs_no_flag_and_each_run_has_an_id(lab, workspace):
    script = "#!/bin/bash\n#SBATCH --mail-type=END -p Nowhere,Q\n#SBATCH --gres=gpu:a100:2 -n4 --mem=4G -t 0:30\ntrue\n"
    work, labels = workspace(lab.cluster), {"a100": {"gpu": "a100"}}
    hcl = "".join(lab.run(label, "Slurm", script=script, node_labels=labels) for label in ("it", "other"))
    assert "--mail-type" in work.plan(hcl).warning("ignored_directives")
    work.apply()
    assert work.state(IT)["slurm_job_id"] != work.state("muster_kjob_run.other")["slurm_job_id"]
    job = lab.get("jobs", work.state(IT)["name"])
    pod = job["spec"]["template"]["spec"]
    assert (job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], pod["activeDeadlineSeconds"]) == ("q", 60)
    assert pod["nodeSelector"] == {"gpu": "a100"}
    assert [each["resources"] for each in pod["containers"]] == [
        {"requests": {"cpu": "4", "memory": "4Gi"}, "limits": {"memory": "4Gi", "nvidia.com/gpu": "2"}}
    ]
    assert lab.get("services", job["metadata"]["name"])["spec"]["publishNotReadyAddresses"]

    edited = work.plan(hcl.replace("true", "#SBATCH --constraint=fast\\ntrue", 1))
    assert (edited.actions, "fast" in edited.warning("missing_node_labels")) == ({IT: "replace"}, True)
    spanning = work.plan(hcl.replace("true", "#SBATCH -N2\\nmpirun ./a.out", 1)).warning("needs_openssh")
    assert "Line 5: mpirun" in spanning and "openssh-server" in spanning


def test_a_missing_partition_names_the_argument_that_overrides_it(lab, run):
    errors = run.apply(lab.sbatch("-p gpu_a,gpu_b"), fails=True).error("missing_kueue_object")
    assert f"no LocalQueue {lab.name}/gpu-a or gpu-b" in errors and "localqueue, which overrides" in errors
    run.apply(lab.sbatch("-p gpu_a,gpu_b", localqueue="q"))
    assert run["status"] == "Succeeded"


@pytest.mark.parametrize(
    "arguments",
    [
        {"script": "#SBATCH -N2\nsrun a\nsrun b &\nsbatch c\n"},
        {
            "script": "#SBATCH -d afterok:1 --gres=nvme:1 --gpu=1\n#SBATCH --mem-per-gpu=1G -G0\nx",
            "ignore_unknown_flags": True,
        },
        {"script": "#SLURM -N 2\ntrue", "worker_container": ["main", "side"], "mem": "4G"},
    ],
)
def test_a_stored_run_is_not_refused_replaced_or_warned_of(lab, run, arguments):
    stored = next(each for each in stored_states() if each.get("sample") == "kjob_run-Slurm")  # the oldest
    run.open(stored["attributes"] | arguments)
    config = stored["config"] | arguments | ({"mem": "4000M"} if "mem" in arguments else {})
    planned = run.plan(config, refresh=False)
    assert (planned.action, planned.warnings) == (None, "")
    assert run.plan(config | {"labels": {"a": "2"}}, refresh=False).action == "update"
    assert run.plan(config | {"triggers": {"again": "1"}}, refresh=False, fails=True).errors


@pytest.mark.parametrize("cli", ["terraform", "tofu"])
def test_a_tainted_run_is_destroyed_though_its_script_would_be_refused(lab, workspace, cli):
    """Before a destroy, the CLI plans the create that would replace the run."""
    lab.steer(Outcome(1))
    work, script = workspace(lab.cluster, cli=cli), "sbatch next.sh\n"
    work.apply(lab.run(mode="Slurm", script=script, skip_script_validation=True), fails=True)
    assert work.tainted(IT)
    assert work.plan(lab.run(mode="Slurm", script=script)).warning("needs_slurm_controller")
    work.destroy()
    assert lab.leftovers() == []
    assert work.apply(fails=True).error("needs_slurm_controller") and lab.leftovers() == []
    work.close()  # an attached provider remembers the run
    assert work.plan(fails=True).error("needs_slurm_controller")


def test_a_failed_element_does_not_stop_the_rest(lab, run):
    lab.set_job_spec(backoffLimit=1)
    lab.steer(lambda pod: Outcome(int(pod["metadata"]["annotations"][INDEX] in "12")))
    assert "FailedIndexes" in run.apply(lab.sbatch("--array=10-14%2"), fails=True).error("run_failed")
    assert "array indexes: 11, 12" in run["status_reason"]
    assert sorted(each["metadata"]["annotations"][INDEX] for each in lab.list("pods")) == list("01234")


def test_pods_start_in_a_restricted_namespace_under_a_quota(lab, run):
    safe = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    main = {"name": "main", "image": "i", "securityContext": safe, "resources": {"limits": {"cpu": "2"}}}
    security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    lab.set_job_spec(template={"spec": {"containers": [main], "securityContext": security}})
    volumes = {
        "volumes": [{"name": "data", "emptyDir": {}}],
        "containerVolumeMounts": [{"name": "data", "mountPath": "/d"}],
    }
    lab.cluster.must("PATCH", lab.path("volumebundles", "data"), {"spec": volumes})
    enforced = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    lab.cluster.must("PATCH", f"/api/v1/namespaces/{lab.name}", enforced)
    lab.add_quota({"requests.cpu": "8", "limits.cpu": "8", "requests.memory": "1Gi", "limits.memory": "1Gi"})
    run.apply(lab.sbatch("-c8 --mem=1G", timeouts={"create": "60s"}))
    assert run["status"] == "Succeeded"


def test_a_run_that_was_refused_its_service_can_be_destroyed(lab, workspace, sandbox):
    allowed = "jobs", "pods", "configmaps", "applicationprofiles", "jobtemplates", "volumebundles"
    work = workspace(env={"KUBECONFIG": lab.cluster.user(lab.name, *allowed)})
    assert "services" in work.apply(lab.run(mode="Slurm", script="true"), fails=True).errors
    work.destroy()
    assert lab.leftovers() == []


def test_a_whole_node_script_gets_its_gpus_or_no_job(lab, run):
    config = lab.sbatch("--nodes=2", "--exclusive", body="srun torchrun --nproc_per_node=8 fit.py")
    assert "node_resources" in run.apply(config, fails=True).error("whole_node_unavailable")
    assert (run.state, lab.leftovers()) == (None, [])
    node = {"cpu": "94", "memory": "1000Gi", "nvidia.com/gpu": "8", "hugepages-2Mi": "1Gi"}
    run.apply(config | {"node_resources": node})
    assert [each["spec"]["containers"][0]["resources"]["requests"] for each in lab.list("pods")] == [node] * 2


@pytest.mark.parametrize(
    "line", ["#SBATCH\xa0--array=0-99999", "#SBATCH --exclusive=user", "srun --container-image=/a.sqsh true"]
)
def test_what_a_new_run_may_not_have_changes_no_stored_one(lab, run, line):
    refused = lab.arguments("Slurm", script=f"#!/bin/bash\n{line}\n")
    assert "Line 2" in run.plan(refused, fails=True).errors
    run.apply(lab.sbatch())
    run.open(run.state | {"script": refused["script"]})
    assert ((plan := run.plan(refused)).action, plan.warnings) == (None, "")
    run.destroy()
