"""Gets tokens and the default project from the gcloud program."""

import datetime
import json
import subprocess

from resources.clients.gcp.credentials import gcloud_folder
from tfplugin import CredentialsError, register_secret

SECONDS = 120


def token(*_: object, **__: object) -> tuple[str, datetime.datetime]:
    """Return a token and its expiry, as google-auth's `refresh_handler`. The expiry is in UTC, without a time zone."""
    credential = json.loads(_run("config", "config-helper", "--format=json", "--min-expiry=10m"))["credential"]
    register_secret([credential["access_token"], credential.get("id_token")])
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=10)
    expiry = datetime.datetime.fromisoformat(credential.get("token_expiry") or soon.isoformat())
    return credential["access_token"], expiry.replace(tzinfo=None)


def project() -> str:
    """Return gcloud's default project, or "" if it has none or cannot be run."""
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
        raise CredentialsError(f"`gcloud` did not finish in {SECONDS} seconds.", code="sign_in_timeout") from None
    if done.returncode:
        raise CredentialsError(done.stderr)
    return done.stdout
