import json

from tests.faults import Scenario
from tests.harness import hcl
from tests.harness.sites.kubernetes import Namespace, Runs
from tests.sandbox.kubernetes.node import Outcome


def resource(kind, **arguments):
    return lambda site: hcl.resource(f"muster_kjob_{kind}.it", **hcl.literals(arguments | {"namespace": site.name}))


def life(kind, content):
    """`content(word)` gives the arguments; the update changes the word, and the label's key."""
    return Scenario(
        kind, *(resource(kind, name="it", labels={word: "1"}, **content(word)) for word in "ab"), named=True
    )


def template(kind, spec):
    def content(word):
        pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": word}]}
        return {"spec": json.dumps(spec(pod))}

    return life(f"{kind}_template", content)


def bundle(word):
    volumes = json.dumps([{"name": word, "emptyDir": {}}])
    return {"volumes": volumes, "container_volume_mounts": [{"name": word, "mount_path": "/data"}]}


def ray(pod):
    return {"headGroupSpec": {"rayStartParams": {}, "template": {"spec": pod}}}


OBJECTS = [
    life("application_profile", lambda word: {"supported_modes": [{"name": "Job", "template": word}]}),
    life("volume_bundle", bundle),
    template("job", lambda pod: {"template": {"spec": pod}}),
    template("pod", lambda pod: pod),
    template("ray_job", lambda pod: {"rayClusterSpec": ray(pod)}),
    template("ray_cluster", ray),
]


def test_objects(matrix):
    matrix(Namespace, OBJECTS)


def run(name, mode, steps=("create", "delete"), outcome=None, meanwhile=None, **arguments):
    configurations = (resource("run", profile="p", mode=mode, labels={word: "1"}, **arguments) for word in "ab")
    return Scenario(
        name, *configurations, steps=steps, prepare=lambda site: site.launch(mode, outcome), meanwhile=meanwhile
    )


RUNS = [
    run("job", "Job", steps=None, localqueue="q"),
    run("live-job", "Job", steps=("delete",), outcome=Outcome(None), meanwhile=Runs.await_pods, wait=False),
    run("slurm", "Slurm", steps=None, script="srun true"),
    run("interactive", "Interactive"),
    run("rayjob", "RayJob"),
    run("raycluster", "RayCluster"),
]


def test_runs(matrix):
    matrix(Runs, RUNS)
