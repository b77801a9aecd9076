"""Machines and runners whose pods really run. The agents are the fakes of tests/emulated, and no image has CML."""

import threading

import pytest

from resources.runner.boot import GITLAB_RELEASE
from tests.acceptance.runner.support import MACHINE, RUNNER, encoded
from tests.emulated.outside import Outside
from tests.sandbox import web
from tests.sandbox.ci import TOKEN, Ci
from tests.sandbox.nodes import images

GITHUB = "https://github.com"
FILL_SHARED_MEMORY = "head -c 100M /dev/zero >/dev/shm/batch && echo it-fits"


class Place:
    """A namespace, and one server that is both the CI service and the host of every download."""

    def __init__(self, sandbox, lab, server):
        self.lab, self.url, self.ci, self.exit_codes = lab, server.url, sandbox.get(Ci), set()
        self.ci.reset()
        self.outside = Outside(self.ci, "github", real_cml=False, address=server.url)
        self.env = {"CML_TOKEN": TOKEN, "TF_VAR_repo": f"{self.url}/example/model"}
        self.env["KUBERNETES_CONFIGURATION"] = lab.cluster.kubeconfig(lab.name)
        server.handle = self._handle
        lab.cluster.expose(server.url)
        threading.Thread(target=self._record_exits, daemon=True).start()

    def runner(self, driver, **more):
        """Its script makes curl download from our server, and tells GitHub's set-up that the image has libicu."""
        script = f"""
            curl() {{
              set -- "${{@/'{GITHUB}'/{self.url}}}"
              command curl "${{@/'{GITLAB_RELEASE}'/{self.url}/latest}}"
            }}
            ldconfig() {{ echo libicu; }}
        """
        repo = self.ci.repo(driver).replace(self.ci.url, self.url)
        return {"cloud": "k8s", "driver": driver, "repo": repo, "pre_install_script": script} | more

    def job(self, script):
        self.outside.jobs.put(script)
        return self.outside.results.get(timeout=300)

    def log(self, state):
        """Empty until the kubelet reports the container, which may be after its agent is online."""
        return self.lab.kubectl("logs", f"job/{state['id']}", "-c", state["id"], check=False)

    def exit_code(self):
        """That of the pod's own container, once it has exited. It is 137 if the kubelet had to kill it."""
        (code,) = self.lab.wait(lambda: self.exit_codes)
        return code

    def _handle(self, request):
        response = self.outside.handle(request)
        if request.path.endswith("/runners/downloads"):
            return response._replace(body=response.body.replace(GITHUB.encode(), self.url.encode()))
        return response

    def _record_exits(self):
        for event in self.lab.cluster.watch(self.lab.path("pods")):
            for each in event["object"].get("status", {}).get("containerStatuses", ()):
                if "terminated" in each["state"]:
                    self.exit_codes.add(each["state"]["terminated"]["exitCode"])


@pytest.fixture
def place(sandbox, lab):
    with web.Server(None) as server:
        yield Place(sandbox, lab, server)


@pytest.fixture
def machine(place, manage):
    return manage(place, MACHINE)


@pytest.fixture
def runner(place, manage):
    return manage(place, RUNNER)


def test_an_idle_machine_stops_when_destroyed(place, machine):
    machine.apply(config := {"cloud": "k8s"})
    assert machine.plan(config).action is None and machine["instance_status"] == "running"
    machine.destroy()
    assert place.exit_code() == 143 and not place.lab.list("pods")


def test_a_destroy_lets_the_scripts_programs_finish(place, machine):
    worker = f"trap 'sleep 1; curl -s {place.url}/saved; exit' TERM; echo started; sleep 3000 & wait"
    machine.apply({"cloud": "k8s", "image": images.NONROOT, "startup_script": f"({worker}) & wait"})
    place.lab.wait(lambda: "started" in place.log(machine))
    machine.destroy()
    assert place.exit_code() == 143 and "/saved" in place.outside.asked


@pytest.mark.parametrize(
    ("script", "logged", "status"),
    [
        ("echo done", "done", 0),
        (f"{FILL_SHARED_MEMORY}; exit 3", "it-fits", 3),
        ("#!/usr/bin/env python3\nprint(6 * 7)", "42", 0),
    ],
    ids=["short", "failing", "python"],
)
def test_a_machine_whose_script_exits_at_once_was_created_and_finishes(place, machine, script, logged, status):
    machine.apply(config := {"cloud": "k8s", "image": images.NONROOT, "startup_script": script})
    assert place.exit_code() == status and logged in place.log(machine)
    place.lab.wait(lambda: machine.plan(config).action == "create")


def test_the_example_takes_a_job_and_hides_its_registration_token(place, workspace):
    labels = {"metadata": {"labels": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}}
    place.lab.cluster.must("PATCH", f"/api/v1/nodes/{place.lab.cluster.nodes[0]}", labels)
    work = workspace(place)
    work.use_example("runner-kubernetes")
    work.apply()
    (entry,), (token,) = place.ci.find(), place.ci.hub.tokens
    assert entry.status == "online" and {"cml", "gpu"} <= set(entry.labels)

    readable = "/proc/[0-9]*/{environ,cmdline} /etc/muster/* /run/muster-handover/* /tmp/tmp.*/*"
    seen = place.job(f"{FILL_SHARED_MEMORY}; cat {readable}")
    assert "it-fits" in seen and "muster_main" in seen
    assert not [each for each in (token, encoded(token), TOKEN, encoded(TOKEN)) if each in seen]
    work.destroy()
    assert place.exit_code() == 0 and not place.ci.find() and not place.lab.list("pods")


@pytest.mark.parametrize("driver", ["github", "gitlab"])
def test_a_runner_without_root_or_cml_exits_when_idle(place, runner, driver):
    place.outside.jobs.put("id -u")
    runner.apply(place.runner(driver, image=images.NONROOT, idle_timeout=2))
    assert place.outside.results.get(timeout=300) == ("1000\n" if place.lab.cluster.has_users else "0\n")
    assert place.exit_code() == 0 and "muster-status: ended" in place.log(runner)
    assert bool(place.ci.find()) == (driver == "github")  # whose agent no longer has a token to unregister with
    assert not [path for path in place.outside.asked if "/cml" in path]
    runner.destroy()
    assert not place.ci.find()


def test_cmls_runner_is_installed_and_exits_after_a_single_job(place, runner):
    runner.apply(place.runner("github", agent="cml", single=True, cml_sha256=place.outside.cml_sha256))
    assert place.job("cml comment") == "cml comment\n"
    assert place.exit_code() == 0 and not place.ci.find()


def test_a_runner_is_destroyed_during_a_job(place, runner):
    runner.apply(place.runner("gitlab"))
    place.outside.jobs.put("sleep 3000")
    place.lab.wait(lambda: "job started" in place.log(runner))
    assert runner.destroy().warning("runner_busy")
    assert place.exit_code() == 0 and not place.ci.find() and not place.lab.list("pods")


def test_a_failed_set_up_shows_a_readable_log_and_leaves_nothing(place, runner):
    script = r"printf '\e[31mno\0 space\e[0m\n 10%%\r100%%\r\n'; exit 9"
    failure = runner.apply(place.runner("gitlab", startup_script=encoded(script)), fails=True)
    said = failure.error("machine_start_failed")
    assert "status 9" in said and "\nno space\n100%\n" in said
    assert runner.state is None and not place.ci.find() and not place.lab.list("jobs")
