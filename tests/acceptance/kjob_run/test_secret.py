"""The Secret with the SSH key of a script on several nodes, which a researcher may create but not read."""

import json

from resources.kjob.run.launcher import Launcher
from tests.acceptance.kjob_run.test_failures import refusal
from tests.acceptance.kjob_run.test_unrecorded import kill_at  # noqa: F401
from tests.sandbox import web

CHILDREN = ("secrets", "services", "configmaps")


def two_nodes(lab, body="srun true", **more):
    return lab.sbatch("-N2", body=body, **more)


def only_create(lab, then=lambda request, forward: forward(request)):
    """Returns the list of requests about the children."""

    def intercept(request, forward):
        if not any(f"/{plural}" in request.path for plural in CHILDREN):
            return forward(request)
        seen.append(request)
        return then(request, forward) if request.method == "POST" else refusal(403, "forbidden")

    seen, lab.cluster.intercept = [], intercept
    return seen


def about_secrets(requests):
    return [(each.method, "dryRun" in each.query) for each in requests if "/secrets" in each.path]


def test_it_is_tried_and_created_before_the_script_and_never_read(lab, run, sandbox):
    seen = only_create(lab)
    run.plan(two_nodes(lab))
    run.apply(lab.sbatch())
    run.destroy()
    assert about_secrets(seen) == []
    seen.clear()
    run.apply(two_nodes(lab))
    assert [each.path.rpartition("/")[2] for each in seen] == ["secrets", *CHILDREN]
    (secret,) = lab.list("secrets")
    assert not any(text in json.dumps(run.state) for text in secret["data"].values())
    run.destroy()
    assert about_secrets(seen) == [("POST", True), ("POST", False)]
    sandbox.wait(lambda: not lab.leftovers())


def test_a_lost_response_needs_no_get(lab, run):
    def lose_the_first(request, forward):
        response = forward(request)
        return None if response.status == 201 and "dryRun" not in request.query else response

    only_create(lab, lose_the_first)
    run.apply(two_nodes(lab))
    assert run["status"] == "Succeeded"


def test_a_resumed_apply_keeps_the_key_and_delivers_the_script(lab, run, kill_at):  # noqa: F811
    only_create(lab, lambda r, forward: web.reply(201, r.json) if r.path.endswith("/configmaps") else forward(r))
    kill_at(Launcher, "create_timer", two_nodes(lab))
    before = lab.list("secrets")
    only_create(lab)
    run.apply(two_nodes(lab))
    assert (run["status"], lab.list("secrets"), len(lab.list("jobs"))) == ("Succeeded", before, 1)


def test_another_secret_of_that_name_starts_nothing(lab, run):
    def precede(request, forward):
        lab.cluster.must("POST", lab.path("secrets"), {"metadata": {"name": request.json["metadata"]["name"]}})
        return forward(request)

    only_create(lab, precede)
    assert run.apply(two_nodes(lab), fails=True).error("name_conflict") and not lab.list("jobs")


def test_where_it_is_refused_one_step_runs_and_two_do_not(lab, run):
    def refuse(request, forward):
        echo = refusal(403, f"exceeded quota: {request.body.decode()}")
        return echo if request.path.endswith("/secrets") else forward(request)

    seen = only_create(lab, refuse)
    error = run.apply(two_nodes(lab, "srun true\nsrun true"), fails=True).error("ssh_key_denied")
    assert "`create` on secrets" in error and "exceeded quota" in error and not lab.list("jobs")
    assert not any(text[:60] in error for text in seen[0].json["data"].values())
    run.apply(two_nodes(lab))
    assert (run["status"], lab.list("secrets")) == ("Succeeded", [])
