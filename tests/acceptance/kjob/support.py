"""Configurations that the tests of kjob's objects vary."""

import json

from tests.harness.hcl import quote

JOB = "muster_kjob_job_template.it"


def job_spec(**container):
    return {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "a:1"} | container]}}}


def template(ns, spec=None, more="", kind="job", name="it"):
    text = spec if isinstance(spec, str) else json.dumps(spec or job_spec())
    return f"""resource "muster_kjob_{kind}_template" "{name}" {{
      namespace = "{ns}"
      name = "{name}"
      spec = {quote(text)}
      {more}
    }}
    """


def writes(request):
    return request.method != "GET" and "dryRun" not in request.query
