"""The page's roles are enough for the real authorizer, and hold nothing that is not used."""

from tests.acceptance.permissions.trial import Trial, live, query
from tests.harness import rights
from tests.harness.samples import kjob_run
from tests.sandbox import web
from tests.sandbox.kubernetes.node import Outcome
from tests.sandbox.ledger import WIDE

RBAC = "rbac.authorization.k8s.io"


def attributes(right):
    """The inverse of `ledger.spell`."""
    verb, named = right.removesuffix(WIDE).split()
    resource, _, group = named.partition(".")
    return verb, resource, group


class Rbac(Trial):
    def confine(self, it, granted):
        """Applies the section's YAML as it stands, and a role more for each further right."""
        cluster, namespace = it.site.cluster, it.site.name
        (account,) = [each["metadata"] for each in self.section.manifests if each["kind"] == "ServiceAccount"]
        account = {"namespace": namespace} | account
        more = (self._role(right, account, namespace) for right in granted - self.section.needed)
        for item in (*self.section.manifests, *(each for pair in more for each in pair)):
            root = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
            root += f"/namespaces/{item['metadata'].get('namespace', namespace)}" * ("Cluster" not in item["kind"])
            cluster.must("POST", path := f"{root}/{item['kind'].lower()}s", item)
            self.afterwards.callback(cluster.must, "DELETE", f"{path}/{item['metadata']['name']}")
        user = "system:serviceaccount:{namespace}:{name}".format(**account)
        self.sandbox.wait(lambda: all(self._may(cluster, user, right, namespace) for right in granted), seconds=20)
        path = "/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token".format(**account)
        return it.site.pointing("least", {"token": cluster.must("POST", path, {})["status"]["token"]})

    def _role(self, right, account, namespace):
        verb, resource, group = attributes(right)
        kind = "ClusterRole" if right.endswith(WIDE) else "Role"
        name = f"{namespace}-{verb}-{resource.replace('/', '-')}"
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
        bound = {"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "ServiceAccount", **account}]}
        rule = {"apiGroups": [group], "resources": [resource], "verbs": [verb]}
        return common | {"kind": kind, "rules": [rule]}, common | {"kind": f"{kind}Binding", **bound}

    def _may(self, cluster, user, right, namespace):
        """The authorizer hears of a binding a moment after it is made."""
        verb, named, group = attributes(right)
        resource, _, part = named.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": part}
        spec = {"user": user, "resourceAttributes": asked | ({} if right.endswith(WIDE) else {"namespace": namespace})}
        review = cluster.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    def use_objects(self):
        for sample in self.samples:
            with self.subject(sample, self.section.needed) as it:
                live(it)
                assert "forbidden" in it.ours.host.query(sample.type, it.place, fails=True).errors
        self.assert_used(self.section.needed)
        for sample in self.samples:
            with self.subject(sample) as it:
                query(it)
                it.ours.host.query(sample.type)


def test_a_kjob_administrator(sandbox):
    trial = Rbac(sandbox, "Administrator")
    trial.use_objects()
    trial.assert_used(trial.section.optional)


def test_a_kueue_administrator(sandbox):
    trial = Rbac(sandbox, "Kueue")
    trial.use_objects()
    with trial.subject(trial.samples[0]) as it:
        it.ours.apply(it.config() | {"timeouts": {"delete": "1s"}})
        path = it.site.cluster.path("clusterqueues", None, it.site.name)
        it.site.cluster.must("PATCH", path, {"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}})
        assert "Kueue keeps it" in it.ours.destroy(fails=True).errors
        it.site.cluster.must("PATCH", path, {"metadata": {"finalizers": None}})
    trial.assert_used(trial.section.optional)


def test_a_researcher(sandbox):
    trial = Rbac(sandbox, "Researcher")
    job, slurm = trial.samples
    for sample in (job, slurm, kjob_run("Interactive"), kjob_run("RayJob", cmd=["train"]), kjob_run("RayCluster")):
        with trial.subject(sample, trial.section.needed) as it:
            live(it)
            ends = sample.variant not in ("Interactive", "RayCluster")
            it.site.cluster.node.steer(it.site.name, Outcome(0 if ends else None))
            assert not it.ours.apply(it.config() | {"wait": True}).warnings
            assert it.ours["status"] == ("Succeeded" if ends else "Ready")
    with trial.subject(job, trial.section.needed) as it:
        it.site.cluster.node.steer(it.site.name, Outcome(0))
        it.ours.apply(it.config() | {"wait": True, "localqueue": "q", "skip_localqueue_validation": True})
    trial.assert_used(trial.section.needed)

    with trial.subject(slurm) as it:
        it.site.cluster.node.steer(it.site.name, Outcome(0, "done\n"))
        it.ours.apply(it.config() | {"wait": True})
        assert it.ours["logs"] == "done\n"
    with trial.subject(job) as it:
        cluster, namespace = it.site.cluster, it.site.name
        version = cluster.collections["workloadpriorityclasses"].removeprefix("/apis/")
        urgent = {"apiVersion": version, "kind": "WorkloadPriorityClass", "metadata": {"name": namespace}, "value": 1}
        cluster.must("POST", cluster.path("workloadpriorityclasses", None), urgent)
        cluster.node.steer(namespace, Outcome(waiting="ErrImagePull"))
        it.ours.apply(it.config() | {"localqueue": "q", "priority": namespace})
        sandbox.wait(lambda: it.ours.refresh() and "ErrImagePull" in (it.ours["pending_reason"] or ""))
        cluster.must("PATCH", cluster.path("jobs", namespace, it.ours["name"]), {"spec": {"suspend": True}})
        sandbox.wait(lambda: it.ours.refresh() and it.ours["status"] == "Suspended")
    with trial.subject(job) as it:
        held = {"template": {"spec": {"suspend": True}}}
        it.site.cluster.must("PATCH", it.site.cluster.path("jobtemplates", it.site.name, "two"), held)
        inactive = {"type": "QuotaReserved", "status": "False", "message": "ClusterQueue all is inactive"}
        listed = web.reply(200, {"kind": "List", "items": [{"metadata": {}, "status": {"conditions": [inactive]}}]})
        with it.answering(lambda _, request: listed if request.path.endswith("/workloads") else None):
            errors = it.ours.apply(it.config() | {"wait": True, "stuck_timeout": "0s"}, fails=True).errors
        assert "cannot admit it" in errors
    trial.assert_used(trial.section.optional)


def test_runners(sandbox):
    trial = Rbac(sandbox, rights.RUNNERS["kubernetes"])
    machine, runner = trial.samples
    for sample in trial.samples:
        with trial.subject(sample, trial.section.needed) as it:
            assert not live(it)
            query(it)
    with trial.subject(machine, trial.section.needed) as it:
        it.ours.apply(it.config())
        no_pods = web.reply(200, {"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": []})
        with it.answering(lambda _, request: no_pods if request.path.endswith("/pods") else None):
            it.copy().refresh()
        assert (
            "no service account" in it.ours.plan(it.config() | {"instance_permission_set": "none"}, fails=True).errors
        )
    trial.assert_used(trial.section.needed)

    with trial.subject(runner) as it:
        gone = it.another().import_("kubernetes/us-west/cml-go-1x7k2m9q-4eucdbpy", fails=True)
        assert "non-existent" in gone.errors
    trial.assert_used(trial.section.optional)
