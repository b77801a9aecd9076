"""A runner comes up, whatever its set-up meets, and works."""

import re

import pytest

from tests.acceptance.runner.support import encoded
from tests.emulated.machine import BAKED
from tests.emulated.qemu import OUTSIDE
from tests.paths import REAL_CML
from tests.sandbox import web
from tests.sandbox.ci import TOKEN, decoded

INSTALL = "apt-get update -qq; apt-get install tool"
GPU = """echo 0x10de >/vendor; mkdir /etc/systemd/system/cml.service.d
printf '[Service]\\nExecStartPre=mount --bind /vendor /sys/bus/pci/devices/0000:00:01.3/vendor' \\
  >/etc/systemd/system/cml.service.d/gpu.conf"""


def hold(lock, seconds):
    """As apt-daily and unattended-upgrades do."""
    held = f"f = open('{lock}', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); open('/run/held', 'w'); time.sleep({seconds})"
    return f'systemd-run python3 -Sc "import fcntl, time; {held}"\nuntil [ -e /run/held ]; do sleep 1; done'


def close_the_list(m):
    """To the provider, as Bitbucket's may be. The guest asks with curl, and CML with octokit."""
    m.ec2.ci.intercept = lambda request: (
        None
        if re.search("curl|octokit", request.headers.get("User-Agent", ""))
        else web.reply(500, {"message": "closed"})
    )


def test_a_single_job_from_power_on(machine, agent):
    m = machine(agent, prepare="", cold=True, real_cml=True)
    m.start("export FROM_SCRIPT=yes", single=True, idle_timeout=900, cml_sha256=None).is_ready()
    places = "/etc /run /tmp /var/lib/cloud /var/lib/muster /var/log /usr/local /proc/[0-9]*/{cmdline,environ}"
    search = f"grep -rlsa '{TOKEN[:-1]}[{TOKEN[-1]}]' {places}"  # a pattern that does not find itself
    as_user, as_root = m.ssh(f"{search}; echo ===; sudo {search}").split("===")
    assert not as_user.strip() and bool(as_root.strip()) == (agent == "cml")

    assert ("/npm/cml" in m.outside.asked) == (agent == "cml")
    seen = m.job("env; command -v cml docker; cml --version")
    assert re.search(r"(?m)^(cml --version|0\.20\.6)$", seen)
    assert {"FROM_SCRIPT=yes", "/usr/local/bin/cml", "/usr/bin/docker"} <= set(seen.splitlines())
    assert TOKEN not in seen and m.outside.entry.credential not in seen
    m.ends(200, "ended: the agent has finished")
    assert m.ec2.ci.statuses() == {}


def test_jobs_outlast_the_idle_timeout_and_then_it_ends_the_runner(machine, agent):
    m = machine(agent).start(idle_timeout=20, labels="gpu,big").is_ready()
    assert "done" in m.job("sleep 180; echo done")  # past the guard's grace too
    assert "again" in m.job("echo again")
    m.ends(120, "muster-status: ended")
    assert bool(m.ec2.ci.statuses()) == (agent == "github")  # which has deleted the token that could sign it off


def test_no_job_can_read_githubs_registration_token(machine):
    m = machine("github", cold=True)
    m.outside.jobs.put(f"curl --silent --fail {OUTSIDE}/latest/api/token || echo the-service-is-closed")
    m.start(pre_install_script=f"export AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{OUTSIDE}").is_ready()
    assert "the-service-is-closed" in m.outside.results.get(timeout=300)
    (token,) = m.ec2.ci.hub.tokens
    forms = " ".join(
        f"-e '{each[:20]}[{each[20]}]'" for each in (token, encoded(token))
    )  # which do not find themselves
    places = "/etc /run /tmp /var/lib/cloud /var/lib/muster /var/log /usr/local /root"
    files = f"grep -rlsa {forms} {places} /proc/[0-9]*/{{cmdline,environ}}"
    packed = f"find /var/lib/cloud /run/cloud-init -type f -exec zcat -f {{}} + | grep -ac {forms}"
    assert m.job(f"{files}; {packed}") == "0\n"


def test_the_token_in_gitlabs_user_data_is_dead_before_the_first_job(machine):
    m = machine("gitlab").start().is_ready()
    assert m.outside.entry.credential != decoded(m.user_data, "CREDENTIAL") and m.job("echo works") == "works\n"


def test_the_gpu_driver_gets_its_reboot(machine, agent):
    m = machine(agent, prepare=GPU)
    m.start("echo late-$EARLY", idle_timeout=30, pre_install_script="echo early-ran; export EARLY=kept").is_ready()
    if agent == "gitlab":
        assert {"--docker-gpus=all", "--docker-image=iterativeai/cml:latest-gpu"} <= set(
            m.job("cat /run/agent-arguments").split()
        )
    m.ends(200, "(?s)rebooting for the GPU driver.*late-kept")
    assert m.guest.console.count("early-ran") == 1


@pytest.mark.parametrize("lock", ["/var/lib/apt/lists/lock", "/var/lib/dpkg/lock-frontend"])
def test_the_packages_wait_for_apt(machine, agent, lock):
    machine(agent, prepare=hold(lock, 110)).start().is_ready()


def test_a_script_waits_for_dpkg_and_need_not_say_yes(machine, agent):
    m = machine(agent, prepare=f"{BAKED}\n{hold('/var/lib/dpkg/lock', 100)}").start(INSTALL).is_ready()
    assert "Setting up tool-data" in m.guest.console


def test_a_script_that_logs_to_a_file_does_not_hide_the_agent(machine, agent):
    m = machine(agent)
    if agent == "cml":
        close_the_list(m)
    m.start("\ufeffexec >/var/log/setup.log 2>&1\r\nset -eux\r\n", idle_timeout=15).is_ready()
    m.ends(120, "(?s)muster-status: ready.*muster-status: ended")


def test_an_agent_with_another_checksum_is_not_run(machine, agent):
    m = machine(agent)
    m.outside.altered = "linux-(x64|amd64)"
    errors = m.start().applied().error("machine_start_failed")
    assert "installing the agent ended with status" in errors and "does not have the checksum" in errors
    assert not [path for path in m.outside.asked if path.startswith("/agent/")]
    assert (m.ec2.ci.statuses(), m.workspace.addresses()) == ({}, [])
    m.ends(150)


@pytest.mark.skipif(not REAL_CML, reason="set MUSTER_TEST_CML")
def test_the_console_alone_shows_that_the_real_cml_is_ready(machine):
    m = machine("cml", real_cml=True)
    close_the_list(m)
    m.start(idle_timeout=20).is_ready().ends(200)
    assert re.search(r'"status":"terminated"', m.guest.console) and m.ec2.ci.statuses() == {}
