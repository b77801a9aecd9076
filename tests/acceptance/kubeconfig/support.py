"""One kubeconfig, given to both the real kubectl and muster."""

import base64
import json
import subprocess
import threading

import pytest

from resources.clients import Clients
from resources.clients.kube import Cluster, Kind, Kube
from resources.settings import Settings
from resources.settings.kubernetes import KubernetesSettings
from tests.paths import CONDA_BIN
from tests.sandbox import web
from tests.sandbox.kubernetes import TOKEN
from tfplugin import Operation, ProviderError, mask

REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def connect(**block):
    cluster = Clients(Settings(kubernetes=KubernetesSettings(**block))).get(Cluster)
    return Kube(cluster, Operation(threading.Event(), 600))


def whoami(kube):
    return kube.create(REVIEW, None, {})["status"]["userInfo"]


def refusal(code, kube=None, kind=ProviderError):
    """Assert that a request fails with this code. Return the message as the user reads it."""
    with pytest.raises(kind) as raised:
        whoami(kube or connect())
    assert raised.value.code == code, raised.value
    return mask(f"{raised.value.summary} {raised.value.detail}")


def echo(request):
    """In place of an API server: takes every caller for the headers that it signs in with."""
    found = sorted((key.lower(), it) for key, it in request.headers.items() if key.startswith(("Auth", "Imperso")))
    return web.reply(201, {"kind": REVIEW.name, "status": {"userInfo": {"path": request.path, "headers": found}}})


class Home:
    """A folder with the file that KUBECONFIG names, and with the files that it may name."""

    def __init__(self, cluster, folder):
        self.cluster, self.dir, self.path = cluster, folder, folder / "config"
        certificate, key = cluster.client_pair
        for name, text in {"ca.crt": cluster.ca, "me.crt": certificate, "me.key": key, "token": f"{TOKEN}\n"}.items():
            (folder / name).write_text(text)

    def write(self, user=None, cluster=None):
        """By default the administrator, straight at the API server."""
        entries = {
            "cluster": {"server": self.cluster.direct_url, "certificate-authority": "ca.crt"} | (cluster or {}),
            "user": {"token": TOKEN} if user is None else user,
            "context": {"cluster": "it", "user": "it"},
        }
        document = {f"{key}s": [{"name": "it", key: entry}] for key, entry in entries.items()}
        document |= {"apiVersion": "v1", "kind": "Config", "current-context": "it"}
        self.path.write_text(json.dumps(document, indent="\t"))
        return document

    def plugin(self, script="", status=None, **more):
        printed = {"apiVersion": more.get("apiVersion", BETA), "kind": "ExecCredential"}
        (self.dir / "printed").write_text(json.dumps(printed | {"status": status or {"token": TOKEN}}))
        (self.dir / "plugin").write_text(f"#!/bin/sh\n{script}\n/bin/cat {self.dir}/printed\n")
        (self.dir / "plugin").chmod(0o755)
        return {"exec": {"apiVersion": BETA, "command": "./plugin"} | more}

    def kubectl(self, *options):
        """Who the server takes kubectl for. None if that fails."""
        review = self.dir / "review"
        review.write_text(json.dumps({"apiVersion": REVIEW.api_version, "kind": REVIEW.name}))
        command = [CONDA_BIN / "kubectl", "create", "--raw", REVIEW.path(None), "-f", review, *options]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=120)
        return None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]

    def agreed(self):
        """Who the server takes both for."""
        found = self.kubectl()
        assert found == whoami(connect())
        return found

    def refused(self, code):
        """Assert that kubectl fails, and that muster fails with this code. Return muster's message."""
        assert self.kubectl() is None
        return refusal(code)
