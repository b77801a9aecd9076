"""Whatever happens, a runner that is not working powers off. Nobody watches: the caller is dead, or has finished."""

import re

import pytest

from tests.acceptance.runner.support import encoded
from tests.emulated.machine import BAKED

EVERY_PROCESS = "$(cat /sys/fs/cgroup/system.slice/cml.service/cgroup.procs)"
DOWNLOAD = {
    "cml": "/actions/runner/releases/download|/agent/register",
    "github": "/actions/runner/releases/download",
    "gitlab": "/binaries/",
}


def test_a_script_that_hangs(machine, agent):
    m = machine(agent).start("trap '' TERM; sleep infinity", create="40s").orphan()
    m.ends(280, "failed: set-up did not finish in time: it was at startup_script")
    assert "ended with status 0" not in m.guest.console
    assert m.ec2.ci.statuses() == {}


def test_a_download_that_stalls(machine, agent):
    m = machine(agent, real_cml=True)
    m.outside.stall = DOWNLOAD[agent]
    m.start(create="150s", idle_timeout=10).orphan().ends(390, "set-up did not finish in time")
    assert re.search(DOWNLOAD[agent], " ".join(m.outside.asked))


def test_an_agent_that_never_reaches_its_service(machine, agent):
    m = machine(agent)
    m.outside.stall = "/agent/connect"
    m.start(create="60s", idle_timeout=10).orphan().ends(300, "did not finish in time|no job for 10 seconds")
    assert "/agent/connect" in m.outside.asked


def test_an_agent_that_hangs_when_idle(machine, agent):
    m = machine(agent).start(idle_timeout=30).is_ready()
    m.ssh(f"sudo kill -STOP {EVERY_PROCESS}")
    m.ends(400, "ended: no job for 30 seconds")


@pytest.mark.parametrize("victims", ["the agent", "everything"])
def test_a_crash(machine, agent, victims):
    m = machine(agent).start("echo $BASHPID >/run/agent", idle_timeout=0).is_ready()
    m.ssh(f"sudo kill -KILL {EVERY_PROCESS if victims == 'everything' else '$(</run/agent)'}")
    m.ends(200, "failed: the (agent ended with status 137|runner was killed)")


def test_a_reboot(machine, agent):
    m = machine(agent).start(idle_timeout=0).is_ready()
    m.ssh("sudo reboot")
    m.ends(200)
    assert bool(m.ec2.ci.statuses()) == (agent == "github")  # which has deleted the token that could sign it off


def test_a_reset(machine, agent):
    m = machine(agent).start(idle_timeout=0).is_ready()
    m.guest.monitor("system_reset")
    m.ends(400, "failed: the machine was restarted")


def test_a_kernel_panic_in_the_set_up(machine):
    m = machine("github").start("sleep 5; echo c >/proc/sysrq-trigger").orphan()
    m.ends(400, "(?s)Kernel panic.*failed: the machine was restarted")


def test_a_script_that_reboots(machine):
    machine("gitlab").start("reboot; sleep infinity").orphan().ends(300)


def test_a_boot_that_hangs_before_the_runner_starts(machine):
    stuck = "[Service]\\nExecStartPre=sleep infinity\\nTimeoutStartSec=infinity"
    prepare = f"mkdir /etc/systemd/system/cml.service.d; printf '{stuck}' >/etc/systemd/system/cml.service.d/a.conf"
    m = machine("github", prepare=f"{BAKED}\n{prepare}").start(create="20s").orphan()
    m.ends(300, "set-up did not finish in time")


def test_a_token_that_gitlab_refuses(machine):
    m = machine("gitlab").start("sleep 10", idle_timeout=0).orphan()
    m.ec2.ci.remove(driver="gitlab")
    m.ends(260, "exchanging the runner's token ended with status")


def test_a_runner_that_gitlab_refuses_after_the_exchange(machine):
    m = machine("gitlab")
    m.outside._connect = lambda credential: None
    m.start(idle_timeout=0).orphan().ends(260, "GitLab refuses the runner's token")


def test_the_lifetime_ends_a_job(machine, agent):
    m = machine(agent, real_cml=True).start(max_lifetime="3m").is_ready()
    m.outside.jobs.put("trap '' TERM INT; sleep infinity")
    m.sees("job started")
    m.sees("max_lifetime is over")
    m.ends(150)


def test_the_lifetime_kills_a_cml_that_would_restart_the_pipeline(machine):
    m = machine("cml", driver="gitlab")
    m.ec2.ci.lab.shows_runners_token = True
    m.start(max_lifetime="2m", spot=True, idle_timeout=0).is_ready()
    m.ends(300, "max_lifetime is over")
    assert '"status":"terminated"' not in m.guest.console and "/agent/leave" not in m.outside.asked


@pytest.mark.parametrize("command", ["poweroff", "reboot"])
def test_as_on_azure_a_runner_that_cannot_delete_itself_stays_on_and_keeps_trying(machine, command):
    m, refused = machine("github"), encoded("echo teardown-refused; false")
    m.edit = lambda script: script.replace("REMOVAL_SECONDS=0", "REMOVAL_SECONDS=").replace(
        "TEARDOWN=''", f"TEARDOWN={refused}"
    )
    m.start(idle_timeout=0).is_ready()
    m.ssh(f"sudo {command}")
    m.sees("(?s)teardown-refused.*Restarting system(.*teardown-refused){3}", 700)
    assert m.guest.running and "Power down" not in m.guest.console
