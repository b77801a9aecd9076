"""What the boot script installs, and what it gives the agent."""

import os
import re
import shutil
import subprocess

import pytest

from resources.runner import readiness
from tests.boot.guest import checksum
from tests.boot.scripts import CREDENTIAL, Container, assert_removed, booted, make
from tests.paths import CONDA_BIN, ROOT

AWKWARD = "a'b\"c $(touch /test/ran) `touch /test/ran` $HOME \\ ü\r\nEOF\nUNIT\n-x"


@pytest.mark.parametrize("kind", ["machine", "container"])
def test_shellcheck_passes(tmp_path, agent, kind):
    parts = [
        "base",
        "work",
        "watch",
        f"fetch_{agent.replace('cml', 'github')}",
        agent,
        kind,
        *["packages"] * (kind == "machine"),
    ]
    scripts = {each.stem: each for each in (ROOT / "resources").glob("**/boot/*.sh")}
    whole = "".join(scripts[part].read_text() for part in parts)
    (tmp_path / "whole.sh").write_text(f"#!/bin/bash\n{whole}")
    files = [tmp_path / "whole.sh", ROOT / "tests/boot/stand_in.sh", *ROOT.glob("resources/**/supervisor.sh")]
    checked = subprocess.run([CONDA_BIN / "shellcheck", *files], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_only_two_files_for_root_hold_secrets(guest, agent):
    booted(guest, agent, pre_install_script="log_in() { echo a-password; }").start()
    assert readiness.is_ready(guest.console) and "a-password" not in guest.path("/var/lib/muster/bin/cml").read_text()
    assert not any("forwarded" in each for each in guest.seen_by_agent("environment"))
    assert CREDENTIAL not in guest.console + "".join(guest.calls + guest.seen_by_agent("arguments"))
    holders = [
        path
        for folder in ("etc", "usr/local/sbin", "var", "run")
        for path in guest.path(folder).rglob("*")
        if path.is_file() and re.search(b"good-token|^renewed-token|forwarded", path.read_bytes())
    ]
    expected = {"teardown": 0o600} | ({} if agent == "github" else {"credential": 0o600})
    assert {path.name: path.stat().st_mode & 0o777 for path in holders} == expected
    assert guest.path("/usr/local/bin/cml").is_symlink() and "terraform" not in "".join(guest.calls)


def test_what_cml_is_given(guest):
    booted(guest, single=True, idle_timeout=-1, docker_volumes=["/a:/b"]).start()
    assert guest.seen_by_agent("arguments") == [
        *("runner", "--name=cml-test", "--labels=cml", "--idle-timeout=-1", "--driver=github"),
        *("--repo=https://ci.invalid/o/r", "--single", "--no-retry=true", "--docker-volumes=/a:/b"),
    ]
    assert {"REPO_TOKEN=good-token", "_CML_RUNNER_SENSITIVE_ENV=REPO_TOKEN"} <= set(guest.seen_by_agent("environment"))
    assert [call.split()[-1] for call in guest.calls if call.startswith("npm")] == ["@dvcorg/cml@0.20.6"]


@pytest.mark.parametrize("intact", [True, False])
def test_cmls_executable_runs_only_with_the_users_checksum(guest, intact):
    digest = checksum(guest.path("/test/downloads/cml-linux")) if intact else "0" * 64
    booted(guest, cml_sha256=digest.upper()).start()
    assert any(call.endswith("/releases/download/v0.20.6/cml-linux") for call in guest.calls)
    assert ("agent" in guest.calls, "does not have the checksum" in guest.console) == (intact, not intact)


@pytest.mark.parametrize(
    ("driver", "download", "placed"),
    [("github", "x64.tar.gz", ".runner"), ("gitlab", "gitlab-runner-linux-amd64", "gitlab-runner")],
)
def test_cml_finds_a_checked_agent_and_downloads_none(guest, driver, download, placed):
    booted(guest, driver=driver, life=f'ready; [[ -e $HOME/.cml/cml-test/{placed} ]] && echo "it is there"').start()
    assert "it is there" in guest.console

    guest.reset()
    shutil.rmtree(guest.path("/var/lib/muster"))
    made = make(guest, driver=driver)
    guest.put(f"/test/downloads/{download}", "altered")
    guest.user_data(made.script)
    guest.start()
    assert "does not have the checksum" in guest.console and guest.calls.count("agent") == 1


def test_cml_on_a_server_without_checksums_needs_the_users(guest):
    guest.put(
        "/test/downloads/downloads", '[{"os":"linux","architecture":"x64","download_url":"https://a/x64.tar.gz"}]'
    )
    booted(guest).start()
    assert "set agent_sha256" in guest.console and "agent" not in guest.calls
    guest.reset()
    shutil.rmtree(guest.path("/var/lib/muster"))
    booted(guest, agent_sha256=checksum(guest.path("/test/downloads/x64.tar.gz"))).start()
    assert "agent" in guest.calls


@pytest.mark.parametrize("agent", ["github", "gitlab"])
def test_a_native_runner_installs_cml_only_when_it_is_used(guest, agent):
    guest.fail("npm")
    booted(guest, agent).start()
    assert readiness.is_ready(guest.console) and not [call for call in guest.calls if call.startswith("npm")]
    guest.put("/test/life", "echo cml-ran")
    assert guest.run("cml", "--version") and "cml-ran" not in guest.console
    guest.fail()
    assert (guest.run("cml", "comment", "a b"), guest.run("cml", "comment", "a b")) == (0, 0)
    assert guest.seen_by_agent("arguments") == ["comment", "a b"]
    assert len([call for call in guest.calls if call.startswith("npm")]) == 5 + 1


def test_no_job_starts_while_githubs_registration_token_can_be_read(guest):
    copies = ["/var/lib/cloud/instances/i-1/user-data.txt", "/var/lib/cloud/instances/i-1/scripts/part-001"]
    copies += ["/var/lib/cloud/instances/i-1/obj.pkl", "/var/lib/waagent/ovf-env.xml"]
    for each in copies:
        guest.put(each, "a copy")
    booted(guest, "github", life="ready; grep -rls -e good-token -e 'a copy' /var /run /tmp; echo searched").start()
    assert "muster-status: registered\n" in guest.console and "searched" in guest.console
    assert "/var/" not in guest.console and not [each for each in copies if guest.path(each).exists()]
    assert guest.calls[-4:] == ["probe", "probe", "probe", "agent"]


def test_a_pod_takes_a_token_that_was_handed_over_and_deletes_it(guest):
    made = make(guest, "github", Container, life="ready; grep -rls good-token /run /tmp; echo searched")
    secrets = dict(made.secrets)
    guest.put("/run/muster-handover/credential", secrets.pop("MUSTER_CREDENTIAL"))
    assert guest.run("bash", "-c", made.script, **secrets) == 0, guest.console
    assert f"ACTIONS_RUNNER_INPUT_TOKEN={CREDENTIAL}" in guest.seen_by_agent("configuration")
    assert "searched" in guest.console and "/credential" not in guest.console
    assert not guest.path("/run/muster-handover/credential").exists()


def test_a_cml_that_would_pass_its_variables_to_jobs_gets_the_token_in_none(guest):
    booted(guest, cml_version="0.20.0").start()
    assert f"--token={CREDENTIAL}" in guest.seen_by_agent("arguments")
    assert CREDENTIAL not in "".join(guest.seen_by_agent("environment"))


@pytest.mark.parametrize("single", [True, False])
def test_what_githubs_agent_is_given(guest, single):
    booted(guest, "github", single=single, labels="a, b").start()
    assert (f"ACTIONS_RUNNER_INPUT_JITCONFIG={CREDENTIAL}" in guest.seen_by_agent("environment")) == single
    assert ("config.sh --unattended --replace" in guest.calls) != single
    if not single:
        wanted = {"TOKEN": CREDENTIAL, "URL": "https://ci.invalid/o/r", "NAME": "cml-test", "LABELS": "a,b"}
        assert {f"ACTIONS_RUNNER_INPUT_{k}={v}" for k, v in wanted.items()} <= set(guest.seen_by_agent("configuration"))


def test_what_gitlabs_agent_is_given(guest):
    booted(guest, "gitlab", docker_volumes=[AWKWARD]).start()
    wanted = {"run-single", "--executor=docker", "--docker-image=iterativeai/cml:latest", f"--docker-volumes={AWKWARD}"}
    assert wanted <= set(guest.seen_by_agent("arguments"))
    assert "CI_SERVER_TOKEN=renewed-token" in guest.seen_by_agent("environment")


@pytest.mark.parametrize(("agent", "own"), [("github", "arm64.tar.gz"), ("gitlab", "gitlab-runner-linux-arm64")])
def test_an_arm_machine_downloads_for_arm_and_checks_it(guest, agent, own):
    guest.put("/test/architecture", "aarch64\n")
    made = make(guest, agent)
    with open(guest.path(f"/test/downloads/{own}"), "a") as file:
        file.write("\n")
    guest.user_data(made.script)
    guest.start()
    fetched = {call.rpartition("/")[2] for call in guest.calls if call.startswith("curl")}
    assert fetched - {"release.sha256"} == {own}
    assert "does not have the checksum" in guest.console and "agent" not in guest.calls


def test_dockers_extras_are_installed_where_the_distribution_has_them(guest):
    guest.fail("apt-cache show docker-buildx")
    booted(guest).start()
    installed = [call.split()[-1] for call in guest.calls if call.startswith("apt-get")]
    assert installed[-2:] == ["docker.io", "amazon-ecr-credential-helper"]
    assert readiness.is_ready(guest.console)


@pytest.mark.parametrize("loads", [True, False])
def test_the_gpu_driver_gets_one_reboot(guest, loads):
    guest.put("/sys/bus/pci/devices/0000:00:1e.0/vendor", "0x10de\n")
    guest.fail("modprobe")
    booted(guest).start()
    guest.shut_down("reboot")
    assert "systemctl reboot" in guest.calls and "systemctl poweroff --force" not in guest.calls
    assert readiness.exit_reason(guest.console) is None

    guest.reset()
    guest.fail(*[] if loads else ["modprobe"])
    guest.serve()
    assert readiness.is_ready(guest.console) == loads
    assert (guest.calls.count("ubuntu-drivers install"), guest.calls.count("systemctl reboot")) == (1, 1)
    assert "nvidia-ctk runtime configure --runtime=docker" in guest.calls
    assert_removed(guest)


def test_nvidias_repository_is_used_only_with_the_known_key_and_an_old_card_gets_the_closed_driver(guest):
    guest.put("/sys/bus/pci/devices/0000:00:04.0/vendor", "0x10de\n")
    guest.put("/sys/bus/pci/devices/0000:00:04.0/device", "0x1db1\n")  # a V100
    guest.put("/test/downloads/gpgkey", "another key")
    booted(guest).start()
    assert "ubuntu-drivers install nvidia:580" in guest.calls and "expected fingerprint" in guest.console
    assert not [call for call in guest.calls if "nvidia-container-toolkit" in call]


def test_gitlabs_jobs_get_half_of_the_memory_as_shared_memory(guest):
    booted(guest, "gitlab").start()
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    assert f"DOCKER_SHM_SIZE={half}" in guest.seen_by_agent("environment")


def test_azures_a10_gets_its_driver_from_the_extension(guest):
    guest.put("/sys/bus/pci/devices/0002:00:00.0/vendor", "0x10de\n")
    guest.put("/sys/bus/pci/devices/0002:00:00.0/device", "0x2236\n")
    guest.path("/var/lib/waagent").mkdir(parents=True)
    booted(guest).serve()
    assert readiness.is_ready(guest.console)
    assert "ubuntu-drivers install" not in guest.calls
    assert_removed(guest)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_takes_the_units(guest):
    booted(guest, lifetime=3600)
    units = sorted(guest.path("/etc/systemd/system").iterdir())
    for unit in units:
        unit.write_text(unit.read_text().replace("/usr/local/sbin/muster", "/bin/true"))
    checked = subprocess.run(["systemd-analyze", "verify", "--man=no", *units], capture_output=True, text=True)
    assert len(units) == 3
    assert not [line for line in checked.stderr.splitlines() if re.search("cml|muster", line)]


def test_text_arrives_unchanged(guest):
    script = f"cat >/test/text <<'END'\n{AWKWARD}\nEND\nexport FROM_SCRIPT=$EARLY\nset -eux\n"
    early = "export EARLY=yes; echo early >>/test/calls"
    booted(guest, script=script, pre_install_script=early, labels=AWKWARD, docker_volumes=[AWKWARD]).start()
    assert {f"--labels={AWKWARD}", f"--docker-volumes={AWKWARD}"} <= set(guest.seen_by_agent("arguments"))
    assert guest.path("/test/text").read_bytes().decode() == AWKWARD + "\n"
    assert not guest.path("/test/ran").exists()
    assert "FROM_SCRIPT=yes" in guest.seen_by_agent("environment")
    assert guest.calls.index("early") < next(at for at, call in enumerate(guest.calls) if call.startswith("apt-get"))
    assert "good-token" not in guest.console


@pytest.mark.parametrize("end", ["\r\n", ""])
def test_a_script_saved_on_windows_works(guest, end):
    script = f"\ufeffif true; then\r\n\r\n  export SAVED=well\r\nfi{end}"
    booted(guest, script=script).start()
    assert "SAVED=well" in guest.seen_by_agent("environment")


def test_a_prepared_image_is_left_alone_and_npm_specs_work(guest):
    guest.put("/var/log/cml_stack.log")
    booted(guest, driver="bitbucket", cml_version="github:someone/cml#a branch").start()
    assert not [call for call in guest.calls if call.startswith(("apt-get", "curl"))]
    assert "npm install --global --prefix /var/lib/muster/cml.d -- github:someone/cml#a branch" in guest.calls
    assert readiness.is_ready(guest.console)


@pytest.mark.parametrize("has_cml", [True, False])
def test_a_container_only_runs_the_runner(guest, agent, has_cml):
    if has_cml:
        shutil.copy(guest.path("/stand-ins/cml"), guest.path("/bin"))
    made = make(guest, agent, Container, script="export FROM_SCRIPT=yes", life="ready; command -v cml")
    assert CREDENTIAL not in made.script
    assert guest.run("bash", "-c", made.script, **made.secrets) == 0, guest.console
    assert readiness.is_ready(guest.console) and "/bin/cml\n" in guest.console
    assert any(call.startswith("npm") for call in guest.calls) == (agent == "cml" and not has_cml)
    assert not [call for call in guest.calls if call.startswith(("apt-get", "systemctl"))]
    environment = guest.seen_by_agent("environment")
    assert "FROM_SCRIPT=yes" in environment
    assert not [each for each in environment if each.startswith("MUSTER_") or CREDENTIAL in each]
