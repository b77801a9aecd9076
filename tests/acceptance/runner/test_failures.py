"""Readiness, and creates that fail or are interrupted."""

import collections

import pytest

from tests.acceptance.runner.support import MACHINE, RUNNER, assert_reported, machine, runner, summaries
from tests.sandbox import ci, web
from tests.sandbox.ec2 import failure

OPTIONAL = {"GetConsoleOutput", "DescribeRegions", "DescribeKeyPairs", "DescribeInstanceTypes"}


def by_name(**guests):
    """A guest that acts by the word in its runner's name."""

    def boot(user_data):
        name = ci.settings(user_data)["MUSTER_NAME"]
        return guests[name.split("-")[2]](name)

    return boot


def test_the_list_of_each_ci_service_shows_readiness_without_optional_permissions(workspace, ec2):
    ec2.denied = OPTIONAL
    for number in range(300):
        ec2.ci.add(("github", "gitlab")[number % 2], f"other-{number}", status="online")
    repos = {
        "github": ("github", ec2.ci.github + ".git"),
        "organisation": ("GitHub", f"{ec2.ci.url}/example/"),
        "gitlab": ("gitlab", ec2.ci.gitlab),
        "below": ("gitlab", ec2.ci.gitlab_below),
        "bitbucket": ("bitbucket", ec2.ci.github),
    }
    w = workspace(ec2)
    config = [runner(ec2, label, name="listed", driver=driver, repo=repo) for label, (driver, repo) in repos.items()]
    assert w.apply("".join(config), replan=False).warnings == ""
    assert len(ec2.holdings("cml-listed")) == 5
    ec2.denied = OPTIONAL | {"DeleteSecurityGroup"}
    w.destroy()
    assert ec2.holdings("cml-listed") == []
    assert len(ec2.ci.entries) == 300


def test_the_console_shows_readiness_and_ready_wins(workspace, ec2):
    def quick(name):
        ec2.power_off(name)
        return f'{ci.READY}\n{{"level":"info","message":"runner status","reason":"single job","status":"terminated"}}'

    ec2.guest = by_name(slow=lambda _: f"not JSON\n{ci.READY}", quick=quick)
    ec2.ci.intercept = lambda _: web.reply(503, {"message": "Not from your address"})
    w = workspace(ec2)
    slow = runner(ec2, "slow", name="console-slow", driver="bitbucket", instance_type="t2.micro")
    assert w.apply(slow, replan=False).warnings == ""
    w.apply(runner(ec2, "quick", name="console-quick", single=True, agent="cml"), replan=False)
    assert w.addresses() == ["muster_cml_runner.quick"]
    assert ec2.holdings("cml-console") == []


def test_a_runner_that_cannot_be_seen_is_kept_with_a_warning(workspace, ec2):
    ec2.denied, ec2.ci.intercept = OPTIONAL, lambda _: web.reply(403, {"message": "Your address is not allowed"})
    w = workspace(ec2)
    result = w.apply(runner(ec2, name="blind", driver="bitbucket", raw='timeouts { create = "4s" }'), replan=False)
    assert result.warning("readiness_unknown")
    ec2.power_off(w.state(RUNNER)["id"])


@pytest.mark.parametrize("cause", ["Client.InstanceInitiatedShutdown", "Server.InternalError"])
def test_a_machine_that_stops_before_the_first_poll_was_created_if_it_stopped_itself(workspace, ec2, cause):
    def with_the_cause(action, send):
        if action == "DescribeInstances" and ec2.instances("cml-brief"):
            ec2.power_off("cml-brief")
        return (answer := send())._replace(body=answer.body.replace(b"Client.UserInitiatedShutdown", cause.encode()))

    ec2.intercept, w = with_the_cause, workspace(ec2)
    if cause.startswith("Server"):
        assert cause in w.apply(machine(id="cml-brief"), fails=True).error("machine_start_failed")
    else:
        w.apply(machine(id="cml-brief"))
        ec2.intercept = None
        w.destroy()


def test_a_failed_start_names_its_cause_shows_the_log_and_leaves_nothing(workspace, ec2):
    def offline(name):
        ec2.ci.add("github", name)
        return "still installing"

    (vpc,) = ec2.client().describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])["Vpcs"]
    group = ec2.client().create_security_group(GroupName="silent", Description="x", VpcId=vpc["VpcId"])["GroupId"]
    noise = "".join(f"line {number}\n" for number in range(200))
    ec2.guest = by_name(
        error=lambda _: f"{noise}\x1b[31m+ echo {ci.TOKEN}\n" + ci.failed(f'No "luck" for {ci.TOKEN}') + f"\n{noise}",
        ended=lambda name: ec2.power_off(name) or "Kernel panic",
        silent=offline,
    )
    w = workspace(ec2)
    result = w.apply(
        runner(ec2, "error", name="fails-error")
        + runner(ec2, "ended", name="fails-ended")
        + runner(ec2, "silent", name="fails-silent", aws_security_group=group, raw='timeouts { create = "4s" }')
        + runner(ec2, "token", name="fails-token", token="expired-token")
        + runner(ec2, "broken", name="fails-broken", token="two\nlines"),
        fails=True,
    )
    causes = {
        "error": ["machine_start_failed", 'No "luck" for (sensitive)'],
        "ended": ["machine_start_failed", "ended"],
        "silent": ["timeout"],
        "token": ["token_rejected", "Bad credentials"],
        "broken": ["invalid_token"],
    }
    assert_reported(result, causes)
    for text in ("line 199\n", "+ echo (sensitive)", "Kernel panic"):
        assert text in result.errors
    assert "line 100\n" not in result.errors
    assert ci.TOKEN not in result.stdout
    assert not [name for name in ec2.launches if "fails-token" in name]
    assert (w.addresses(), ec2.holdings("cml-fails"), ec2.ci.statuses()) == ([], [], {})


def test_no_token(workspace, ec2):
    result = workspace(ec2, env={"CML_TOKEN": " "}).apply(runner(ec2), fails=True)
    assert_reported(result, {"it": ["no_token", "CML_TOKEN"]}, "warning")
    assert_reported(result, {"it": ["no_token", "CML_TOKEN"]})
    assert not ec2.calls


def test_ctrl_c_removes_the_machine(workspace, ec2):
    ec2.guest = lambda _: ""
    w = workspace(ec2)
    assert w.interrupt(lambda: ec2.calls["GetConsoleOutput"], runner(ec2, name="interrupted")).code
    assert (w.addresses(), ec2.holdings("cml-interrupted")) == ([], [])


def test_a_machine_that_cannot_be_removed_stays_in_the_state(workspace, ec2):
    ec2.guest, ec2.denied = lambda _: ci.failed("disk full"), {"TerminateInstances"}
    w = workspace(ec2)
    result = w.apply(runner(ec2, name="stuck"), fails=True)
    assert w.tainted(RUNNER)
    assert "disk full" in summaries(result)["it"]
    assert result.warning("rollback_failed")
    assert all(each in result.error("machine_start_failed") for each in (w.state(RUNNER)["id"], "tainted"))
    assert "TerminateInstances" in w.destroy(fails=True).errors

    ec2.reset()
    assert w.apply().actions == {RUNNER: "replace"}
    assert ec2.holdings("cml-stuck") == [f"instance {w.state(RUNNER)['id']}"]
    w.destroy()


def test_the_key_pair_of_a_failed_create_is_removed_even_if_it_cannot_be_seen(workspace, ec2):
    ec2.denied = OPTIONAL | {"RunInstances", "DeleteKeyPair"}
    w = workspace(ec2)
    w.apply(machine(name="halfway"), fails=True)
    assert len(ec2.holdings("cml-halfway")) == 1
    ec2.denied = OPTIONAL
    w.destroy()
    assert ec2.holdings("cml-halfway") == []


UNLISTED = web.Response(200, b"<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>")


def test_lost_answers_and_throttling_make_no_second_machine(workspace, ec2):
    seen = collections.Counter()

    def unreliable(action, send):
        seen[action] += 1
        if action == "RunInstances" and seen[action] == 2:
            return failure(503, "RequestLimitExceeded", "Slow down.")
        if action == "DescribeInstances" and seen["RunInstances"] < 3:
            return UNLISTED
        answer = send()
        return None if seen[action] == 1 and not action.startswith("Describe") else answer

    ec2.intercept = unreliable
    w = workspace(ec2)
    w.apply(runner(ec2, name="lost", region="eu-west"), replan=False)
    assert seen["RunInstances"] == 3
    assert ec2.holdings("cml-lost", ["eu-west-1"]) == [f"instance {w.state(RUNNER)['id']}"]
    w.destroy()
    assert ec2.holdings("cml-lost", ["eu-west-1"]) == []


def test_an_instance_that_is_not_listed_yet_is_still_removed(workspace, ec2):
    def late(action, send):
        if action == "DescribeInstances":
            return UNLISTED
        answer = send()
        if action == "RunInstances":
            return None if ec2.calls[action] == 1 else failure(400, "RequestExpired", "Request has expired.")
        return answer

    ec2.intercept = late
    w = workspace(ec2)
    assert "Renew" in w.apply(machine(name="unlisted"), fails=True).errors
    assert w.tainted(MACHINE)
    ec2.intercept = None
    w.destroy()
    assert ec2.holdings("cml-unlisted") == []
