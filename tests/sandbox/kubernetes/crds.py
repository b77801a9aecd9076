"""Small CRDs for the kjob, Ray and Kueue kinds, or the real ones if MUSTER_TEST_CRDS names their folder.

The small ones keep what the provider has to cope with: nested metadata is pruned, defaults are added,
quantities must be text or whole numbers, and a container's unknown fields are refused.
"""

import os
from pathlib import Path

import yaml

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
PRUNED = {"type": "object"}


def closed(*required, **properties):
    """An object that has only these properties."""
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def loose(*required, **properties):
    """An object that keeps other properties too."""
    return closed(*required, **properties) | ANYTHING


def many(item, key=None):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]} if key else {}
    return {"type": "array", "items": item} | keyed


def default(value):
    return (TEXT if isinstance(value, str) else NUMBER) | {"default": value}


def untyped(names):
    return dict.fromkeys(names.split(), ANYTHING)


AMOUNTS = {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}}
REFERENCE = loose(name=default(""))
ENV = closed("name", name=TEXT, value=TEXT, valueFrom=loose(secretKeyRef=REFERENCE, configMapKeyRef=REFERENCE))
MOUNT = loose("name", "mountPath", name=TEXT, mountPath=TEXT)
VOLUME = loose(
    "name",
    name=TEXT,
    configMap=REFERENCE,
    ephemeral=closed(volumeClaimTemplate=loose("spec", metadata=PRUNED, spec=loose())),
)
CONTAINER = closed(
    "name",
    name=TEXT,
    image=TEXT,
    workingDir=TEXT,
    command=many(TEXT),
    args=many(TEXT),
    env=many(ENV),
    ports=many(loose(protocol=default("TCP"))),
    resources=loose(requests=AMOUNTS, limits=AMOUNTS),
    volumeMounts=many(MOUNT),
    **untyped(
        "envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy restartPolicy securityContext "
        "startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices"
    ),
)
POD = closed(
    metadata=PRUNED,
    spec=loose("containers", containers=many(CONTAINER), initContainers=many(CONTAINER), volumes=many(VOLUME)),
)
JOB = loose("template", template=POD, parallelism=NUMBER, completions=NUMBER)
WORKERS = loose(
    "groupName",
    "template",
    groupName=TEXT,
    template=POD,
    replicas=default(0),
    minReplicas=default(0),
    maxReplicas=default(2147483647),
    numOfHosts=default(1),
)
RAY_CLUSTER = loose("headGroupSpec", headGroupSpec=loose("template", template=POD), workerGroupSpecs=many(WORKERS))
RAY_JOB = loose(
    rayClusterSpec=RAY_CLUSTER,
    submitterPodTemplate=POD,
    submissionMode=default("K8sJobMode"),
    backoffLimit=default(0),
    ttlSecondsAfterFinished=default(0),
)
MODE = closed(
    "name",
    "template",
    name=TEXT | {"enum": ["Interactive", "Job", "RayJob", "RayCluster", "Slurm"]},
    template=TEXT,
    requiredFlags=many(TEXT),
)
PROFILE = closed("supportedModes", supportedModes=many(MODE, "name"), volumeBundles=many(TEXT))
BUNDLE = closed(
    "volumes",
    "containerVolumeMounts",
    volumes=many(VOLUME, "name"),
    containerVolumeMounts=many(MOUNT, "mountPath"),
    envVars=many(ENV, "name"),
)


def filled(**properties):
    return loose(**properties) | {"default": {}}


def immutable(schema, rule="self == oldSelf"):
    """The schema, with a rule that refuses a change."""
    return schema | {"x-kubernetes-validations": [{"rule": rule, "message": "field is immutable"}]}


QUEUE = {"stopPolicy": default("None"), "fairSharing": loose(weight={"x-kubernetes-int-or-string": True, "default": 1})}
CLUSTER_QUEUE = loose(
    queueingStrategy=default("BestEffortFIFO"),
    flavorFungibility=filled(whenCanBorrow=default("MayStopSearch"), whenCanPreempt=default("TryNextFlavor")),
    preemption=filled(
        reclaimWithinCohort=default("Never"),
        withinClusterQueue=default("Never"),
        borrowWithinCohort=filled(policy=default("Never")),
    ),
    **QUEUE,
)
COHORT = closed(parentName=TEXT, resourceGroups=many(loose()), fairSharing=QUEUE["fairSharing"])
LOCAL_QUEUE = loose(clusterQueue=immutable(TEXT), **QUEUE)
FLAVOR = immutable(
    closed(
        nodeLabels={"type": "object", "additionalProperties": TEXT},
        nodeTaints=many(closed("key", "effect", key=TEXT, value=TEXT, effect=TEXT)),
        tolerations=many(closed(key=TEXT, operator=TEXT, value=TEXT, effect=TEXT, tolerationSeconds=NUMBER)),
        topologyName=TEXT,
    ),
    "!has(oldSelf.topologyName) || self == oldSelf",
)


def crd(group, versions, kind, schema, scope="Namespaced", status=False):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    served = {"served": True, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}} if status else {}}
    return {
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"name": name, "storage": name == versions[0]} for name in versions],
        },
    }


def small():
    kjob, ray, kueue = (
        ("kjobctl.x-k8s.io", ["v1alpha1"]),
        ("ray.io", ["v1"]),
        ("kueue.x-k8s.io", ["v1beta2", "v1beta1"]),
    )

    def template(spec):
        return closed("template", template=closed("spec", metadata=PRUNED, spec=spec))

    return [
        crd(*kjob, "ApplicationProfile", closed(spec=PROFILE)),
        crd(*kjob, "VolumeBundle", closed(spec=BUNDLE)),
        crd(*kjob, "JobTemplate", template(JOB)),
        crd(*kjob, "RayJobTemplate", template(RAY_JOB)),
        crd(*kjob, "RayClusterTemplate", template(RAY_CLUSTER)),
        crd(*ray, "RayJob", closed(spec=RAY_JOB, status=loose()), status=True),
        crd(*ray, "RayCluster", closed(spec=RAY_CLUSTER, status=loose()), status=True),
        crd(*kueue, "ClusterQueue", closed(spec=CLUSTER_QUEUE, status=loose()), "Cluster", status=True),
        crd(*kueue, "Cohort", closed(spec=COHORT, status=loose()), "Cluster", status=True),
        crd(*kueue, "LocalQueue", closed(spec=LOCAL_QUEUE, status=loose()), status=True),
        crd(*kueue, "ResourceFlavor", closed(spec=FLAVOR), "Cluster"),
        crd(*kueue, "Workload", closed(spec=loose(), status=loose())),
        crd(*kueue, "WorkloadPriorityClass", closed("value", value=NUMBER, description=TEXT), "Cluster"),
    ]


def definitions():
    if not (folder := os.environ.get("MUSTER_TEST_CRDS")):
        return small()
    paths = sorted(Path(folder).glob("*.yaml"))
    assert paths, f"MUSTER_TEST_CRDS: {folder} holds no CRD"
    real = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in paths]
    for each in real:
        if each["spec"]["group"] == "kueue.x-k8s.io":  # with no conversion webhook, v1beta1 would lose newer fields
            for version in each["spec"]["versions"]:
                version["storage"] = version["name"] == "v1beta2"
    names = {each["metadata"]["name"] for each in real}
    return real + [each for each in small() if each["metadata"]["name"] not in names]
