import json

import pytest

from resources.catalog import MUSTER
from tests.acceptance.aws.fake import Cloud
from tfplugin.base import secrets
from tfplugin.testing import Host


@pytest.fixture
def cloud():
    with Cloud() as server:
        yield server


@pytest.fixture
def home(tmp_path, monkeypatch, cloud):
    """A user with no credentials, whose AWS is `cloud`. `home(config, files, **env)` gives them some; `~` is filled."""
    from botocore.credentials import SSOProvider
    from botocore.tokens import SSOTokenProvider

    for each in (SSOProvider, SSOTokenProvider):  # botocore reads HOME for this when it is imported
        monkeypatch.setattr(each, "_SSO_TOKEN_CACHE_DIR", str(tmp_path / ".aws/sso/cache"))
    monkeypatch.setattr(secrets, "_secrets", set())
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}")
    for name in ("AWS_PROFILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    def furnish(config="", files=(), **env):
        for name, content in {".aws/config": f"[default]\n{config}\n", **dict(files)}.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content), newline="")
            path.chmod(0o700)
        for name, value in env.items():
            monkeypatch.setenv(name, value.replace("~", str(tmp_path)).replace("URL", cloud.url))

    furnish(HOME="~", AWS_ENDPOINT_URL="URL", AWS_MAX_ATTEMPTS="1")
    return furnish


@pytest.fixture
def read_queue(home):
    """Read a Batch queue with these provider settings, and check that no diagnostic holds a secret.

    Given a code, it asserts that the read fails with that code, and returns the error's text.
    """

    def read(code=None, **settings):
        outcome = Host(MUSTER, **settings).read_data_source("muster_batch_job_queue", {"name": "q"}, fails=bool(code))
        assert "hush" not in outcome.errors + outcome.warnings
        return code and outcome.error(code)

    return read
