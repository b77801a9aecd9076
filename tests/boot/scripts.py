"""The user data of a runner, and what its agent will say and do."""

import base64
import threading

from resources.common.compute.clouds import MachineSpec
from resources.runner import agents
from resources.runner.cml_runner import CmlRunnerModel, CmlRunnerResource
from resources.runner.planning import Launch
from tests.boot.guest import checksum
from tfplugin import Operation

KEY, CREDENTIAL = "forwarded 'key' $(id)", "good-token"
LINES = {
    "cml": [f'{{"message":"runner status","status":"{each}"}}' for each in ("ready", "job_started", "job_ended")],
    "github": ["0Z: Listening for Jobs", "0Z: Running job: a", "0Z: Job a completed with result: Failed"],
    "gitlab": [
        f'{{"msg":"{each}"}}' for each in ("Starting runner for x", "Checking for jobs... received", "Job failed")
    ],
}
HANG = "/stand-ins/real-sleep 100 & wait"
# A pipe holds 64 KiB and `read` drops NULs, so `tell` returns only once its line has been acted on.
_STEPS = r"""
tell() {{ echo "$1"; printf '\0%.0s' {{1..70000}}; }}
until_deadline() {{ until grep -qs "$1" /run/muster/deadline; do sleep 1; done; }}
work() {{ cp /stand-ins/real-sleep /test/Runner.Worker; /test/Runner.Worker 100 & until_deadline ^0; }}
ready() {{ tell '{}'; }}
job() {{ tell '{}'; [[ $0 != *run.sh ]] || work; }}
job_end() {{ [[ $0 != *run.sh ]] || {{ kill $!; until_deadline ended; }}; tell '{}'; }}
"""


def after(seconds):
    """Bash that sets the clock to this long after the start, and gives the watch time to see it."""
    return f"printf '%s.00 0\\n' {100 + seconds} 1<>/test/uptime; /stand-ins/real-sleep 0.3"


class Cloud:
    """Its teardown notes that it ran, and with which key."""

    is_container = enforces_lifetime = False
    removal_seconds = 150

    def teardown_script(self, spec):
        return 'echo "teardown $CLOUD_KEY" >>/test/calls; [[ ! -e /test/refuse ]]'

    def is_arm(self, spec):
        return False

    def user_data_probe(self, spec):
        """The metadata service answers twice more."""
        return "echo probe >>/test/calls; (($(grep -c ^probe /test/calls) < 3))"


class BilledWhenOff(Cloud):
    """Its teardown fails. After 40 tries, which stand for 20 minutes, it empties its own file to end the test."""

    removal_seconds = None

    def teardown_script(self, spec):
        gone = "(($(grep -c ^teardown /test/calls) < 40)) || : >/var/lib/muster/teardown"
        return f'echo "teardown $CLOUD_KEY" >>/test/calls; {gone}; false'


class Container(Cloud):
    is_container = True

    def user_data_probe(self, spec):
        return ""


def make(guest, agent="cml", cloud=Cloud, lifetime=None, spot=False, script="", life="ready", **arguments):
    """`life` is bash for the agent. In it, `ready`, `job` and `job_end` log that event."""
    guest.put("/test/life", _STEPS.format(*LINES[agent]) + life)
    given = {"repo": "https://ci.invalid/o/r", "token": CREDENTIAL, "agent": "cml" if agent == "cml" else "native"}
    given |= {"driver": agent.replace("cml", "github"), "startup_script": base64.b64encode(script.encode()).decode()}
    model, spec = (
        CmlRunnerModel(**given | arguments),
        MachineSpec("cml-test", deletes_itself_on_exit=True, max_lifetime=lifetime, spot=spot),
    )
    digest = checksum(guest.path("/test/downloads/x64.tar.gz"))
    offered = f"x86_64 https://ci.invalid/x64.tar.gz {digest} \naarch64 https://ci.invalid/arm64.tar.gz {digest} \n"
    placeholder = agents.placeholder_agent(model, cloud(), spec, CREDENTIAL)
    real = placeholder._replace(credential=CREDENTIAL, **{"downloads": offered} if agent == "github" else {})
    launch = Launch(model, cloud(), spec, {"CLOUD_KEY": KEY})
    return CmlRunnerResource(None).render_boot(Operation(threading.Event(), 1200), launch, real)


def booted(guest, agent="cml", **arguments):
    assert guest.user_data(make(guest, agent, **arguments).script) == 0, guest.console
    return guest


def assert_removed(guest):
    calls = guest.calls
    assert f"teardown {KEY}" in calls and guest.powered_off, guest.console
    assert calls.index(f"teardown {KEY}") < calls.index("systemctl poweroff")
