"""GitHub Enterprise, GitLab and Bitbucket, as far as runners go, and what a runner's boot would do to them."""

import collections

from tests.sandbox import web
from tests.sandbox.ci import bitbucket
from tests.sandbox.ci.github import GitHub
from tests.sandbox.ci.gitlab import GitLab
from tests.sandbox.ci.registry import TOKEN, Registry
from tests.sandbox.ci.user_data import READY, arguments, decoded, failed, laid_open, settings, text

__all__ = ["READY", "TOKEN", "Ci", "arguments", "decoded", "failed", "laid_open", "settings"]


class Ci(Registry):
    """Repositories at `github` (on Bitbucket too), `gitlab` and `gitlab_below` (GitLab under a path). Takes only TOKEN.

    `intercept(request)` may answer instead. If it gives "lost", the call is carried out and not answered.
    """

    def __init__(self, sandbox):
        super().__init__()
        self.url = sandbox.enter_context(web.Server(self.handle)).url
        below = sandbox.enter_context(web.Server(lambda request: self.handle(request, "/lab", "group/model"))).url
        self.github, self.gitlab = f"{self.url}/example/model", f"{self.url}/group/team/model"
        self.gitlab_below = f"{below}/lab/group/model"
        self.env = {"CML_TOKEN": TOKEN, "TF_VAR_repo": self.github}
        self.reset()

    def reset(self):
        self.entries, self.calls, self.intercept = {}, collections.Counter(), None
        self.hub, self.lab = GitHub(self), GitLab(self)

    def repo(self, driver):
        return self.gitlab if driver == "gitlab" else self.github

    def statuses(self):
        return {each.name: each.status for each in self.find()}

    def boot(self, user_data, secrets=None):
        """Act as the machine: bring its runner online, and return what its console shows. Reaches no address.

        `secrets` are a pod's variables.
        """
        script = "".join(f"{name}={value}\n" for name, value in (secrets or {}).items()) + text(user_data)
        if not (agent := settings(script).get("MUSTER_AGENT")):
            return ""
        credential, options = (
            decoded(script, "CREDENTIAL"),
            dict(each.partition("=")[::2] for each in arguments(script)),
        )
        if agent == "cml":
            known = credential == TOKEN
            entry = known and self.add(options["--driver"], options["--name"], options["--labels"].split(","))
        elif agent == "github" and not settings(script)["MUSTER_SINGLE"]:
            name, labels = (options[f"ACTIONS_RUNNER_INPUT_{each}"] for each in ("NAME", "LABELS"))
            entry = self.hub.register(credential, name, labels.split(","))
        else:
            entry = next(iter(self.find(driver=agent, credential=credential)), None)
        if not entry:
            return failed("Bad credentials") + "\n"
        entry.status = "online"
        return READY + "\n"

    def handle(self, request, root="", project="group/team/model"):
        self.calls[f"{request.method} {request.path}"] += 1
        if (steered := self.intercept and self.intercept(request)) not in (None, "lost"):
            return steered
        if not root and request.path.startswith("/api/v3/"):
            answer = self.hub.answer(request)
        elif not root and request.path.startswith("/internal/"):
            answer = bitbucket.answer(self, request)
        else:
            answer = self.lab.answer(request, root, project)
        return None if steered else answer
