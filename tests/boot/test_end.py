"""How the boot script ends a machine."""

import email

import pytest

from resources.common.compute import boot
from resources.common.compute.clouds import MachineSpec
from resources.runner import readiness
from tests.boot.scripts import HANG, KEY, BilledWhenOff, Cloud, after, assert_removed, booted, make

UPLOAD = {"gitlab": 900}
"""The seconds that an agent gets for sending a job's result."""


def test_an_idle_exit_removes_the_machine(guest, agent):
    assert booted(guest, agent).serve() == 0
    assert readiness.exit_reason(guest.console) == "the agent has finished"
    assert len([call for call in guest.calls if call.endswith("/api/v4/runners")]) == (agent == "gitlab")
    assert_removed(guest)


def test_a_crash_removes_the_machine(guest, agent):
    assert booted(guest, agent, life="ready; kill -KILL $$").serve()
    assert "the agent ended with status 137" in readiness.exit_reason(guest.console)
    assert_removed(guest)


def test_a_bad_token_removes_the_machine(guest):
    booted(guest, life="""echo '{"level":"error","message":"Bad credentials"}'; echo stack; exit 1""").serve()
    assert readiness.exit_reason(guest.console).endswith("starting the agent ended with status 1: Bad credentials")
    assert_removed(guest)


@pytest.mark.parametrize(
    ("failing", "arguments", "cause"),
    [
        ("apt-get", {}, "installing packages ended with status 100"),
        ("npm", {}, "installing CML ended with status 100"),
        ("curl", {}, "installing the agent ended with status 100"),
        ("config.sh --unattended", {"agent": "github"}, "registering the agent ended with status 100"),
        ("nothing", {"script": "set -e\nfalse\ntrue"}, "startup_script ended with status 1"),
        ("nothing", {"script": "if then"}, "startup_script ended with status 2"),
        ("nothing", {"script": "exit 0"}, "startup_script ended with status 0"),
        ("nothing", {"script": "trap true EXIT; false"}, "startup_script ended with status 1"),
        ("nothing", {"pre_install_script": "(exit 3)"}, "pre_install_script ended with status 3"),
    ],
)
def test_a_failed_set_up_removes_the_machine(guest, failing, arguments, cause):
    guest.fail(failing)
    booted(guest, **arguments).serve()
    assert cause in readiness.exit_reason(guest.console)
    assert "agent" not in guest.calls
    assert len([call for call in guest.calls if call.startswith(failing)]) in (0, 5)
    assert_removed(guest)


def test_a_failure_to_install_the_units_removes_the_machine(guest):
    guest.fail("systemctl enable")
    guest.user_data(make(guest).script)
    assert readiness.exit_reason(guest.console) == "could not install the services"
    assert_removed(guest)


@pytest.mark.parametrize(("where", "step"), [("script", "startup_script"), ("life", "starting the agent")])
def test_what_hangs_before_the_runner_is_ready_is_ended(guest, agent, where, step):
    booted(guest, agent, **{where: f"{after(1100)}; echo still-here; {after(1200)}; {HANG}"}).serve()
    assert readiness.exit_reason(guest.console) == f"set-up did not finish in time: it was at {step}"
    assert "still-here" in guest.console
    assert_removed(guest)


def test_a_job_has_no_deadline_and_the_idle_clock_starts_again_after_it(guest, agent):
    early, late = (after(90000 + UPLOAD.get(agent, 0) + each) for each in (290, 360))
    life = f"ready; job; {after(90000)}; job_end; {early}; echo still-here; {late}; {HANG}"
    booted(guest, agent, life=life).serve()
    assert readiness.has_started_job(guest.console) and "still-here" in guest.console
    assert readiness.exit_reason(guest.console) == "no job for 300 seconds"
    assert_removed(guest)


def test_without_an_idle_timeout_a_runner_waits(guest, agent):
    booted(guest, agent, idle_timeout=0, life=f"ready; {after(900000)}").serve()
    assert readiness.exit_reason(guest.console) == "the agent has finished"


def test_an_agent_that_stays_after_its_single_job_is_ended(guest, agent):
    life = f"ready; job; job_end; {after(120 + UPLOAD.get(agent, 0))}; {HANG}"
    booted(guest, agent, single=True, idle_timeout=0, life=life).serve()
    assert readiness.exit_reason(guest.console) == "the single job is done"


def test_a_github_job_that_is_cancelled_before_it_has_a_worker_does_not_keep_the_runner(guest):
    assigned = "tell '0Z: Running job: a'"
    booted(guest, "github", life=f"ready; {assigned}; {after(600)}; {HANG}").serve()
    assert readiness.exit_reason(guest.console) == "no job for 300 seconds"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["0Z: Runner connect error: reset"], "the agent has finished"),
        (["Restarting runner...", "0Z: Listening for Jobs"], "the agent has finished"),
        (["Restarting runner..."], "GitHub cannot be reached"),
        (["Denied.", "Runner listener exit with terminated error, stop the service"], "the agent gave up: Denied."),
    ],
)
def test_githubs_troubles_without_an_idle_timeout(guest, lines, cause):
    told = "; ".join(f"tell '{each}'" for each in lines)
    booted(guest, "github", idle_timeout=0, life=f"ready; {told}; {after(1800)}; {HANG * ('reached' in cause)}").serve()
    assert readiness.exit_reason(guest.console) == cause


def test_the_guard_ends_a_runner_whose_own_watch_is_stuck(guest):
    booted(guest).put("/run/muster/deadline", "10 failed: stuck\n")
    guest.guard()
    assert readiness.exit_reason(guest.console) == "stuck" and "systemctl stop cml.service" in guest.calls
    assert_removed(guest)


def test_a_refused_teardown_is_repeated_and_the_machine_still_powers_off(guest):
    guest.put("/test/refuse")
    booted(guest).serve()
    assert guest.calls.count(f"teardown {KEY}") == 5
    assert_removed(guest)


def test_where_powering_off_saves_nothing_the_teardown_is_repeated_without_end(guest):
    booted(guest, cloud=BilledWhenOff).serve()
    before_the_end = guest.calls[: guest.calls.index("systemctl poweroff")]
    assert before_the_end.count(f"teardown {KEY}") == 40
    assert guest.unit("muster-guard.service")["StartLimitAction"] == "reboot-force"


@pytest.mark.parametrize("target", ["reboot", "poweroff"])
def test_such_a_runner_comes_back_after_a_shutdown_and_goes_on_trying(guest, target):
    booted(guest, cloud=BilledWhenOff).shut_down(target)
    assert f"teardown {KEY}" in guest.calls and not [call for call in guest.calls if "systemctl poweroff" in call]
    assert ("systemctl reboot --force" in guest.calls) == (target == "poweroff")
    guest.reset()
    guest.guard()
    assert guest.calls.count(f"teardown {KEY}") == 40


def test_a_reset_after_the_start_ends_the_runner(guest):
    booted(guest).start()
    guest.reset()
    booted(guest).serve()  # GCP runs the user data again
    assert (guest.calls.count("agent"), len([call for call in guest.calls if " enable " in call])) == (1, 1)
    assert_removed(guest)


@pytest.mark.parametrize("target", ["reboot", "poweroff"])
def test_a_runner_that_shuts_down_removes_itself(guest, target):
    booted(guest).shut_down(target)
    assert guest.calls[-2:] == [f"teardown {KEY}", "systemctl poweroff --force"]


def test_the_lifetime_ends_a_runner(guest):
    booted(guest, lifetime=1).guard()
    assert (
        readiness.exit_reason(guest.console) == "max_lifetime is over" and "systemctl stop cml.service" in guest.calls
    )
    assert_removed(guest)


@pytest.mark.parametrize("native_deadline", [False, True])
@pytest.mark.parametrize("driver", ["gitlab", "bitbucket"])
def test_the_lifetime_gives_cml_no_chance_to_restart_a_pipeline(guest, driver, native_deadline):
    cloud = type("WithDeadline", (Cloud,), {"native_deadline": native_deadline})
    booted(guest, cloud=cloud, driver=driver, spot=True, lifetime=2).guard()
    assert guest.calls.index("systemctl kill --signal=KILL cml.service") < guest.calls.index(
        "systemctl stop cml.service"
    )


def timer(guest, lifetime=1):
    document = boot.for_user_data(
        "#!/bin/sh", Cloud(), MachineSpec("cml-test", max_lifetime=lifetime), {"CLOUD_KEY": KEY}
    ).script
    guest.user_data(email.message_from_string(document).get_payload(0).get_payload(decode=True).decode())
    assert not guest.powered_off and not guest.path("/etc/systemd/system/cml.service").exists()
    return guest


def test_the_lifetime_ends_a_plain_machine(guest):
    timer(guest).guard()
    assert_removed(guest)


@pytest.mark.parametrize(
    ("target", "journal", "restarts"),
    [
        ("reboot", "", False),
        ("poweroff", "Power key pressed short.", False),
        ("poweroff", "", True),
        ("halt", "", True),
    ],
)
def test_no_shutdown_deletes_a_plain_machine_and_its_own_power_off_becomes_a_reboot(guest, target, journal, restarts):
    timer(guest, 3600).shut_down(target, journal)
    assert f"teardown {KEY}" not in guest.calls and ("systemctl reboot --force" in guest.calls) == restarts


def test_a_plain_machine_goes_early_if_it_is_told_to(guest):
    assert timer(guest, 3600).run("muster", "remove") == 0
    guest.guard()
    assert_removed(guest)
    guest.shut_down("poweroff")
    assert "systemctl reboot --force" not in guest.calls
