"""The gcloud program as a source of credentials, and of a default project."""

import datetime
import json
import subprocess

from resources.clients.gcp.environment import gcloud_folder
from tfplugin import CredentialsError, register_secret

SECONDS = 120


def token(*_: object, **__: object) -> tuple[str, datetime.datetime]:
    """A `refresh_handler` for google-auth, which wants the expiry in UTC without a zone."""
    credential = json.loads(_run("config", "config-helper", "--format=json", "--min-expiry=10m"))["credential"]
    register_secret([credential["access_token"], credential.get("id_token")])
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=10)
    ends = datetime.datetime.fromisoformat(credential.get("token_expiry") or soon.isoformat())
    return credential["access_token"], ends.replace(tzinfo=None)


def project() -> str:
    try:
        return _run("config", "get", "project").strip() if gcloud_folder().is_dir() else ""
    except (CredentialsError, OSError):
        return ""


def _run(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["gcloud", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise CredentialsError(f"`gcloud` cannot be run: {error.strerror}.", "Put it on PATH.") from None
    except subprocess.TimeoutExpired:
        raise CredentialsError(f"`gcloud` gave no answer in {SECONDS} seconds.") from None
    if done.returncode:
        raise CredentialsError(done.stderr)
    return done.stdout
