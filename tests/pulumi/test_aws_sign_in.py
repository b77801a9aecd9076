"""The provider's AWS blocks, through the bridge."""

from tests.acceptance.aws.fake import ROLE, SECOND, Cloud
from tests.pulumi.project import resource
from tests.sandbox.batch import Batch


def test_roles_guards_and_ignored_tags(project, sandbox):
    batch = Batch(sandbox)
    settings = {
        "assumeRoleWithWebIdentity": {"roleArn": ROLE, "webIdentityToken": "hush-jwt"},
        "assumeRoles": [{"roleArn": ROLE, "tags": {"Team_Name": "a"}}, {"roleArn": SECOND, "duration": "15m"}],
        "allowedAccountIds": ["222222222222"],
        "ignoreTags": {"keyPrefixes": ["scan:"]},
        "maxRetries": 3,
    }
    policy = resource("muster:BatchSchedulingPolicy", name="teams") | {"options": {"provider": "${aws}"}}
    with Cloud() as sts:
        p = project("muster", batch)
        p.env["AWS_ENDPOINT_URL_STS"] = sts.url
        p.up(resources={"aws": {"type": "pulumi:providers:muster", "properties": settings}, "p": policy})
        batch.get("scheduling-policy/teams")["tags"]["scan:date"] = "today"
        p.refresh("--expect-no-changes")
    assert [each.key for each in sts.seen[:4]] == [None, "first1", "first2", "second1"]
    assert sts.seen[1].form["Tags.member.1.Key"] == "Team_Name"
    assert "hush-jwt" not in p.stored()
