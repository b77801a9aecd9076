"""The fakes of GitHub and GitLab, under clients that are not ours."""

import gitlab
import pytest

from tests.sandbox import ci


@pytest.fixture
def service(ec2):
    return ec2.ci


@pytest.mark.parametrize(("scope", "owner"), [("repo", ("example", "model")), ("org", ("example",))])
def test_github_by_the_client_that_is_made_from_its_api_description(service, scope, owner):
    import githubkit
    from githubkit.exception import RequestFailed

    def call(name, /, *arguments, **body):
        return getattr(actions, f"{name}_{scope}")(*owner, *arguments, **body)

    def refused(*arguments, **body):
        with pytest.raises(RequestFailed) as failure:
            call(*arguments, **body)
        return failure.value.response.status_code

    client = githubkit.GitHub(ci.TOKEN, base_url=f"{service.url}/api/v3", http_cache=False, trust_env=False)
    actions, wanted = client.rest("2022-11-28").actions, {"name": "a", "runner_group_id": 1, "labels": ["cml"]}
    assert {each.sha256_checksum for each in call("list_runner_applications_for").parsed_data} == {"5" * 64}
    assert {call("create_registration_token_for").parsed_data.token} == service.hub.tokens
    made = call("generate_runner_jitconfig_for", **wanted).parsed_data.runner
    assert refused("generate_runner_jitconfig_for", **wanted) == 409
    service.add("github", "b")
    assert call("list_self_hosted_runners_for", name="a").parsed_data.runners == [made]
    assert call("get_self_hosted_runner_for", made.id).parsed_data.status == "offline"
    service.entries[made.id].busy = True
    assert refused("delete_self_hosted_runner_from", made.id) == 422
    service.entries[made.id].busy = False
    assert call("delete_self_hosted_runner_from", made.id).status_code == 204
    assert refused("get_self_hosted_runner_for", made.id) == 404


def test_gitlab_by_python_gitlab(service):
    client = gitlab.Gitlab(service.gitlab_below.removesuffix("/group/model"), private_token=ci.TOKEN)
    assert client.version()[0] == "18.6.0"
    project = client.projects.get("group/model")
    assert "runners_token" not in project.attributes
    wanted = {"runner_type": "project_type", "project_id": project.id, "tag_list": ["cml"]}
    runners = gitlab.v4.objects.CurrentUserRunnerManager(client)
    first, second = (runners.create(wanted | {"description": name}) for name in "ab")
    assert [each.description for each in project.runners.list(type="project_type", get_all=True)] == ["a", "b"]
    assert (client.runners.get(first.id).status, client.runners.get(first.id).tag_list) == ("never_contacted", ["cml"])
    client.runners.delete(first.id)
    gitlab.Gitlab(client.url).http_delete("/runners", token=second.token)
    assert service.statuses() == {}
    with pytest.raises(gitlab.GitlabGetError, match="404"):
        client.runners.get(first.id)


def test_gitlab_s_calls_for_a_running_runner_by_python_gitlab(service):
    client = gitlab.Gitlab(service.gitlab_below.removesuffix("/group/model"), private_token=ci.TOKEN)
    wanted = {"runner_type": "project_type", "project_id": client.projects.get("group/model").id, "description": "a"}
    made = gitlab.v4.objects.CurrentUserRunnerManager(client).create(wanted)
    runner, entry = client.runners.get(made.id), service.entries[made.id]
    assert runner.jobs.list(status="running") == []
    entry.busy = True
    assert [each.status for each in runner.jobs.list(status="running")] == ["running"]
    assert entry.run_untagged
    client.runners.update(made.id, {"run_untagged": False})
    assert not entry.run_untagged

    anonymous, reset = gitlab.Gitlab(client.url), "/runners/reset_authentication_token"
    assert anonymous.http_post(reset, post_data={"token": made.token})["token"] == entry.credential != made.token
    with pytest.raises(gitlab.GitlabHttpError, match="403"):
        anonymous.http_post(reset, post_data={"token": made.token})
