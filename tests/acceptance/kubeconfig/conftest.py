import os

import pytest

from tests.acceptance.kubeconfig.support import Home


@pytest.fixture
def home(cluster, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KUBE", "SSL_CERT")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return Home(cluster, tmp_path)
