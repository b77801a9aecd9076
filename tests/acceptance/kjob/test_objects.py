"""Profiles, bundles and templates, on a real API server."""

import json

import pytest

from tests.acceptance.kjob.support import JOB, job_spec, template
from tests.harness.hcl import quote

EXAMPLE = {
    "muster_kjob_application_profile.research": ("applicationprofiles", "research"),
    "muster_kjob_job_template.batch": ("jobtemplates", "batch"),
    "muster_kjob_pod_template.shell": ("podtemplates", "shell"),
    "muster_kjob_ray_cluster_template.ray": ("rayclustertemplates", "ray"),
    "muster_kjob_ray_job_template.ray": ("rayjobtemplates", "ray"),
    "muster_kjob_volume_bundle.data": ("volumebundles", "data"),
}


def example(workspace, cluster, ns, **options):
    w = workspace(cluster, env={"TF_VAR_namespace": ns}, **options)
    w.use_example("kjob-profile")
    return w


def contents(cluster, ns):
    found = (cluster.get(plural, ns, name) for plural, name in EXAMPLE.values())
    return [each.get("spec") or each["template"] for each in found]


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "attached"), ("tofu", "attached"), ("terraform", "binary")])
def test_life_cycle(workspace, cluster, ns, cli, mode):
    w = example(workspace, cluster, ns, cli=cli, mode=mode)
    assert not w.apply().warnings
    profile, job, pod, _, ray_job, bundle = contents(cluster, ns)
    assert profile["supportedModes"][1] == {"name": "Job", "template": "batch", "requiredFlags": ["cmd"]}
    assert job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "0.5"
    assert pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "500m"
    assert ray_job["spec"]["submissionMode"] == "K8sJobMode"
    assert bundle["containerVolumeMounts"] == [{"name": "data", "mountPath": "/data", "readOnly": True}]
    assert bundle["envVars"][1]["valueFrom"] == {"secretKeyRef": {"name": "hub", "key": "token", "optional": True}}
    assert len(json.dumps(w.state("muster_kjob_job_template.batch"))) < 600

    text = (w.dir / "main.tf").read_text()
    for old, new in (("3.13", "3.14"), ("2.49.0", "2.50.0"), ('"/data"', '"/sets"'), ('["time"]', '["array"]')):
        text = text.replace(old, new)
    assert w.apply(text).actions == dict.fromkeys(EXAMPLE, "update")
    changed = zip(("array", "3.14", "3.14", "2.50.0", "2.50.0", "/sets"), contents(cluster, ns), strict=True)
    assert all(word in json.dumps(content) for word, content in changed)
    w.destroy()
    assert cluster.holdings(ns) == []


def test_import_refresh_and_deletion_outside(workspace, cluster, ns):
    example(workspace, cluster, ns).apply(replan=False)
    w = example(workspace, cluster, ns)
    blocks = (f'import {{\n to = {address}\n id = "{ns}/{name}"\n}}\n' for address, (_, name) in EXAMPLE.items())
    w.write("".join(blocks), "imports.tf")
    assert w.apply(replan=False).actions == dict.fromkeys(EXAMPLE, "import")
    (w.dir / "imports.tf").unlink()

    cluster.calls.clear()
    w.assert_no_changes()
    assert [call.method for call in cluster.calls] == ["GET"] * len(EXAMPLE)

    for plural, name in EXAMPLE.values():
        cluster.must("DELETE", cluster.path(plural, ns, name))
    assert w.apply().actions == dict.fromkeys(EXAMPLE, "create")
    w.forget("muster_kjob_job_template.batch")
    assert "NAMESPACE/NAME" in w.import_("muster_kjob_job_template.batch", "batch", fails=True).error(
        "invalid_import_id"
    )


def test_edits_outside_show_and_are_repaired(workspace, cluster, ns):
    w = example(workspace, cluster, ns)
    w.apply(replan=False)
    before = contents(cluster, ns)
    edits = [
        {"spec": {"volumeBundles": ["data", "more"]}, "metadata": {"labels": {"team": "other", "foreign": "x"}}},
        {"template": {"spec": {"parallelism": 3}}},
        {"template": {"spec": {"automountServiceAccountToken": False}}},
        {"template": {"spec": {"rayVersion": "1"}}},
        {"template": {"spec": {"backoffLimit": 2}}},
        {"spec": {"envVars": None}},
    ]
    for (plural, name), edit in zip(EXAMPLE.values(), edits, strict=True):
        cluster.must("PATCH", cluster.path(plural, ns, name), edit)
    assert w.apply().actions == dict.fromkeys(EXAMPLE, "update")
    assert contents(cluster, ns) == before
    assert cluster.get("applicationprofiles", ns, "research")["metadata"]["labels"] == {"team": "ml", "foreign": "x"}

    w.apply((w.dir / "main.tf").read_text().replace('labels    = { team = "ml" }', ""))
    assert cluster.get("applicationprofiles", ns, "research")["metadata"]["labels"] == {"foreign": "x"}


def test_spelling_and_pod_defaults_make_no_diff(workspace, cluster, ns):
    probe = {"httpGet": {"port": 80}, "initialDelaySeconds": 0}
    container = {
        "name": "c",
        "image": "registry:5000/a",
        "tty": False,
        "args": None,
        "workingDir": "",
        "ports": [{"containerPort": 80}],
        "readinessProbe": probe,
        "livenessProbe": {"grpc": {"port": 80}},
        "securityContext": {"allowPrivilegeEscalation": False, "runAsUser": 0},
        "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi", "nvidia.com/gpu": 1}},
        "volumeMounts": [{"name": "a", "mountPath": "/a", "readOnly": False}],
        "env": [
            {"name": "A", "value": ""},
            {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "C", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        ],
    }
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1.5Gi"}}}
    volumes = [
        {"name": "a", "emptyDir": {"sizeLimit": "2048Mi"}},
        {"name": "b", "hostPath": {"path": "/b"}},
        {"name": "c", "secret": {"secretName": "c"}},
        {"name": "d", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}, {"configMap": {"name": "d"}}]}},
        {"name": "e", "ephemeral": {"volumeClaimTemplate": {"metadata": {"labels": {"a": "b"}}, "spec": claim}}},
    ]
    spec = {"serviceAccountName": "me", "tolerations": [], "containers": [container], "volumes": volumes}
    w = workspace(cluster)
    w.apply(template(ns, spec, kind="pod") + template(ns, job_spec(resources={"limits": {"cpu": 0.5}})), replan=False)
    cluster.calls.clear()
    as_yaml = "\ufeff# saved on Windows\r\ntemplate:\r\n spec:\r\n  containers:\r\n  - {image: 'a:1', name: c,\r\n"
    as_yaml += "     resources: {limits: {cpu: 500m}}}\r\n\r\n  restartPolicy: Never\r\n"
    w.assert_no_changes(template(ns, spec | {"dnsPolicy": "ClusterFirst"}, kind="pod") + template(ns, as_yaml))
    assert [call.method for call in cluster.calls] == ["GET", "GET"]


def test_a_spec_as_an_editor_saves_it(workspace, cluster, ns):
    text = "\ufeff# größe\r\ncontainers:\r\n- name: c\r\n  image: a:1\r\n  args:\r\n  - |\r\n    echo 日本\r\n\r\n\r\n"
    workspace(cluster).apply(template(ns, text, kind="pod"))
    assert cluster.get("podtemplates", ns, "it")["template"]["spec"]["containers"][0]["args"] == ["echo 日本\n"]


def test_a_default_that_muster_does_not_know_makes_no_diff(workspace, cluster, ns):
    def webhook(request, forward):
        if request.method in ("POST", "PUT"):
            body = request.json
            body["template"]["spec"].setdefault("activeDeadlineSeconds", 600)
            request = request._replace(body=json.dumps(body).encode())
        return forward(request)

    cluster.intercept = webhook
    w = workspace(cluster)
    w.apply(template(ns))
    cluster.must("PATCH", cluster.path("jobtemplates", ns, "it"), {"template": {"spec": {"activeDeadlineSeconds": 5}}})
    assert w.plan().actions == {JOB: "update"}
    assert json.loads(w.planned(JOB)["before"]["spec"]) == job_spec() | {"activeDeadlineSeconds": 5}


def test_bad_input_fails_with_no_cluster(workspace):
    def profile(name, modes, more=""):
        arguments = f"supported_modes = {modes}\n{more}"
        return f'resource "muster_kjob_application_profile" "{name}" {{\nname = "a"\n{arguments}\n}}\n'

    def flags(mode, *names):
        return json.dumps([{"name": mode, "template": "t", "required_flags": names}])

    def bundle(name, volumes, mounts, more=""):
        arguments = f"volumes = {quote(json.dumps(volumes))}\ncontainer_volume_mounts = {json.dumps(mounts)}\n{more}"
        return f'resource "muster_kjob_volume_bundle" "{name}" {{\nname = "a"\n{arguments}\n}}\n'

    labelled = {"template": job_spec()["template"] | {"metadata": {"labels": {"a": "b"}}}}
    lower_case = job_spec()["template"]["spec"] | {"restartPolicy": "never"}
    mount, volume = {"name": "v", "mount_path": "/v"}, {"name": "v", "emptyDir": {}}
    cases = [
        ("metadata_dropped", "template.metadata", template("a", labelled, name="a")),
        ("whole_manifest", "kind", template("a", {"kind": "Job", "spec": job_spec()}, name="b")),
        ("missing_field", "template.spec.containers[0].image", template("a", job_spec(image=None), name="c")),
        ("invalid_restart_policy", "'never'", template("a", {"template": {"spec": lower_case}}, name="lower")),
        ("invalid_count", "parallelism", template("a", job_spec() | {"parallelism": -1}, name="d")),
        ("invalid_quantity", "'4GB'", template("a", job_spec(resources={"limits": {"memory": "4GB"}}), name="e")),
        ("unquoted_value", "args[0]", template("a", job_spec(args=[1]), name="f")),
        ("document_too_deep", "spec", template("a", "[" * 5000, name="g")),
        ("invalid_label", "'no good'", template("a", more='labels = { a = "no good" }', name="h")),
        ("invalid_name", "namespace", template("Upper", name="i")),
        ("missing_field", "headGroupSpec", template("a", {"rayVersion": "2"}, kind="ray_cluster")),
        ("invalid_required_flag", "Job mode has no flag array", profile("a", flags("job", "Array"))),
        ("invalid_required_flag", "RayJob mode has no flag request", profile("b", flags("RayJob", "request"))),
        ("conflicting_required_flags", "localqueue", profile("c", flags("RayJob", "raycluster", "localqueue"))),
        ("invalid_choice", "'mem'", profile("d", flags("Slurm", "mem"))),
        ("duplicate_value", "mode 'Job'", profile("e", json.dumps([{"name": "Job", "template": "t"}] * 2))),
        ("duplicate_value", "bundle 'b'", profile("f", "[]", 'volume_bundles = ["b", "b"]')),
        ("duplicate_value", "volume name 'v'", bundle("a", [volume] * 2, [mount])),
        ("duplicate_value", "mount_path '/v'", bundle("b", [volume], [mount] * 2)),
        ("wrong_type", "volumes", bundle("c", [], [mount])),
        (
            "missing_argument",
            "secret_key_ref",
            bundle("d", [volume], [mount], 'env_vars = [{ name = "A", value_from = {} }]'),
        ),
    ]
    result = workspace().validate("".join(config for _, _, config in cases), fails=True)
    assert [(code, fact) for code, fact, _ in cases if fact not in result.error(code)] == []


def test_the_dry_run_refuses_at_plan(workspace, cluster, ns):
    w = workspace(cluster)
    assert "imagePulPolicy" in w.plan(template(ns, job_spec(imagePulPolicy="Never")), fails=True).error(
        "dry_run_refused"
    )
    w.apply(template(ns), replan=False)
    assert "imagePulPolicy" in w.plan(template(ns, job_spec(imagePulPolicy="Never")), fails=True).error(
        "dry_run_refused"
    )
    assert cluster.get("jobtemplates", ns, "it")["template"]["spec"] == job_spec()


def test_dangling_references_warn_and_the_data_source_reads(workspace, cluster, ns):
    w = workspace(cluster)
    hcl = f"""
    resource "muster_kjob_volume_bundle" "it" {{
      namespace = "{ns}"
      name = "it"
      volumes = "- {{name: a, emptyDir: {{}}}}"
      container_volume_mounts = [{{ name = "b", mount_path = "/b", read_only = false }}]
      env_vars = [{{ name = "A", value = "" }}, {{ name = "B", value_from = {{
        resource_field_ref = {{ resource = "limits.memory", divisor = "1024Ki" }} }} }}]
    }}
    resource "muster_kjob_application_profile" "it" {{
      namespace = "{ns}"
      name = "it"
      supported_modes = [{{ name = "slurm", template = "typo" }}]
      volume_bundles = [muster_kjob_volume_bundle.it.name]
    }}
    data "muster_kjob_application_profile" "it" {{
      namespace = "{ns}"
      name = muster_kjob_application_profile.it.name
    }}"""
    planned = w.plan(hcl)
    assert f"JobTemplate {ns}/typo" in planned.warning("missing_reference")
    assert "'b'" in planned.warning("unknown_volume")
    assert "VolumeBundle" not in planned.warnings
    w.apply()
    found = w.state("data.muster_kjob_application_profile.it")
    assert found["supported_modes"] == [{"name": "Slurm", "template": "typo", "required_flags": []}]
    assert (found["volume_bundles"], found["labels"]) == (["it"], {})
    assert w.plan('data "muster_kjob_application_profile" "no" { name = "no" }', fails=True).error("not_found")


def test_a_create_plans_with_no_cluster_or_unknown_inputs(workspace, cluster, ns):
    w = workspace(env={"TF_VAR_namespace": ns})
    w.use_example("kjob-profile")
    assert w.plan().actions == dict.fromkeys(EXAMPLE, "create")
    assert w.apply(fails=True).error("no_cluster")

    later = {"path": cluster.env["KUBECONFIG"], "ns": ns, "spec": json.dumps(job_spec()), "word": "it"}
    w = workspace()
    w.apply(f"""
    resource "terraform_data" "later" {{ input = jsondecode({quote(json.dumps(later))}) }}
    locals {{ later = terraform_data.later.output }}
    provider "muster" {{
      kubernetes {{ config_path = local.later.path }}
    }}
    resource "muster_kjob_job_template" "it" {{
      namespace = local.later.ns
      name = local.later.word
      spec = local.later.spec
      labels = {{ a = local.later.word }}
    }}
    resource "muster_kjob_application_profile" "it" {{
      namespace = "{ns}"
      name = "it"
      supported_modes = [{{ name = "Job", template = local.later.word }}]
    }}
    resource "muster_kjob_volume_bundle" "it" {{
      namespace = "{ns}"
      name = "it"
      volumes = jsonencode([{{ name = local.later.word, emptyDir = {{}} }}])
      container_volume_mounts = [{{ name = local.later.word, mount_path = "/${{local.later.word}}" }}]
    }}""")
    assert cluster.holdings(ns) == ["applicationprofiles/it", "jobtemplates/it", "volumebundles/it"]
