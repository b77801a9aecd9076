"""A fake of the services that issue AWS keys, and of a Batch that records who signed. moto accepts any key."""

import datetime
import re
from typing import NamedTuple
from urllib.parse import parse_qsl

from tests.sandbox import web
from tests.sandbox.aws import ACCOUNT

ROLE, SECOND = f"arn:aws:iam::{ACCOUNT}:role/first", "arn:aws:iam::222222222222:role/second"
QUEUE = {"jobQueueName": "q", "jobQueueArn": f"arn:aws:batch:us-east-1:{ACCOUNT}:job-queue/q", "priority": 1}
LOOKUP = 'data "muster_batch_job_queue" "q" { name = "q" }\n'


def later(seconds):
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def keys(name, seconds=3600):
    """Each secret of these tests starts with `hush`."""
    secrets = {"SecretAccessKey": f"hush-secret-{name}", "SessionToken": f"hush-token-{name}"}
    return {"AccessKeyId": name, **secrets, "Expiration": later(seconds)}


def refusal(code, message, status=403):
    return web.reply(status, {"message": message}, **{"x-amzn-ErrorType": code})


def sts_refusal(code, message, status=403):
    body = f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
    return web.Response(status, body.encode())


class Seen(NamedTuple):
    what: str
    key: str | None
    region: str | None
    form: dict
    request: web.Request


class Cloud(web.Server):
    """A role's key id is its name and a count. `instead` maps an action or a path to another answer, or its maker."""

    def __init__(self, context=None):
        super().__init__(self.answer, context)
        self.seen, self.instead, self.accounts, self.life, self.pages = [], {}, {}, 3600, 1

    def of(self, what):
        return [each for each in self.seen if each.what == what]

    @property
    def order(self):
        return [(each.what, each.key) for each in self.seen]

    def answer(self, request):
        form = dict(parse_qsl(request.body.decode())) if request.body.startswith(b"Action=") else {}
        scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", request.headers.get("Authorization", ""))
        self.seen.append(
            seen := Seen(form.get("Action", request.path), *(scope.groups() if scope else (None, None)), form, request)
        )
        if instead := self.instead.get(seen.what):
            return instead(seen) if callable(instead) else instead
        return self._sts(seen) if form else self._rest(seen)

    def _sts(self, seen):
        if seen.what == "GetCallerIdentity":
            result = f"<Account>{self.accounts.get(seen.key, ACCOUNT)}</Account>"
        else:
            arn = seen.form["RoleArn"]
            name = f"{arn.rpartition('/')[2]}{sum(each.form.get('RoleArn') == arn for each in self.seen)}"
            self.accounts[name] = arn.split(":")[4]
            members = "".join(f"<{key}>{value}</{key}>" for key, value in keys(name, self.life).items())
            result = f"<Credentials>{members}</Credentials>"
        return web.Response(
            200, f"<{seen.what}Response><{seen.what}Result>{result}</{seen.what}Result></{seen.what}Response>".encode()
        )

    def _rest(self, seen):
        def camel(name):
            return {key[0].lower() + key[1:]: value for key, value in keys(name).items()}

        if text := {"/latest/api/token": b"imds", "/latest/meta-data/iam/security-credentials/": b"it"}.get(seen.what):
            return web.Response(200, text)
        more = {"nextToken": "more"} if len(self.of(seen.what)) < self.pages else {}
        expires = int(datetime.datetime.now().timestamp() + 3600) * 1000
        answers = {
            "/v1/describejobqueues": {"jobQueues": [QUEUE], **more},
            "/v3/clusters": {"clusters": [], **more},
            "/federation/credentials": {"roleCredentials": camel("sso") | {"expiration": expires}},
            "/token": {"accessToken": "hush-renewed", "expiresIn": 3600},
            "/v1/token": {"accessToken": camel("login2"), "expiresIn": 900, "refreshToken": "hush-next"},
            "/container": keys("container") | {"Token": "hush-token-container"},
            "/latest/meta-data/iam/security-credentials/it": keys("instance") | {"Token": "hush-token-instance"},
        }
        return web.reply(200, answers[seen.what])
