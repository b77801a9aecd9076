"""Helpers for the tests of signing in to Azure and to Google Cloud."""

import os
import sys

from resources.catalog import MUSTER
from tfplugin.testing import Host

_FAMILIES = ("AZURE_", "ARM_", "ACTIONS_", "SYSTEM_", "IDENTITY_", "MSI_", "GOOGLE_", "CLOUDSDK_", "GCLOUD_", "GCP_")
_TRUST = ("REQUESTS_CA_BUNDLE", "SSL_CERT_", "CURL_CA_BUNDLE")


class Shell:
    """This process's environment with no credentials of the caller's, an empty home, and only that home on PATH."""

    def __init__(self, cloud, monkeypatch, home, base):
        self.cloud, self.fake, self.home, self._patch = cloud, cloud.fake, home, monkeypatch
        for name in [name for name in os.environ if name.startswith((*_FAMILIES, *_TRUST))]:
            monkeypatch.delenv(name)
        self.set(HOME=home, PATH=home, **base)
        self.machine = Host(MUSTER).manage("muster_machine")

    def set(self, **variables):
        """None unsets one."""
        for name, value in variables.items():
            if value is None:
                self._patch.delenv(name, raising=False)
            else:
                self._patch.setenv(name, str(value))

    def file(self, name, content):
        """Text is saved as Notepad would."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"\ufeff{content}\r\n".encode())
        return str(path)

    def program(self, name, source):
        path = self.home / name
        path.write_text(f"#!{sys.executable} -S\nimport json, sys, time\narguments = ' '.join(sys.argv[1:])\n{source}")
        path.chmod(0o755)

    def apply(self, fails=False, **arguments):
        return self.machine.apply({"cloud": self.cloud.name, **arguments}, fails=fails)

    def signs_in(self):
        """Assert that signing in works, by importing a machine that does not exist."""
        assert "non-existent" in (errors := self._import().errors), errors

    def fails(self, code):
        """Assert that the same import fails with this code. Return the error's text."""
        return self._import().error(code)

    def _import(self):
        return self.machine.import_(f"{self.cloud.name}/us-west1-b/cml-absent", fails=True)
