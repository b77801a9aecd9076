"""Reads the shared AWS config and credentials files. botocore reads only one of each, and no byte-order mark."""

import configparser
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from botocore.configloader import build_profile_map

from resources.clients.aws.roles import expand_path
from tfplugin import CredentialsError

Sections = dict[str, dict[str, Any]]


class SharedFiles:
    """The merged files. As in hashicorp/aws, a later file's value wins, and a file that does not exist is skipped."""

    def __init__(self, config: Sequence[str] | None, credentials: Sequence[str] | None) -> None:
        config = _paths(config, "AWS_CONFIG_FILE", "~/.aws/config")
        credentials = _paths(credentials, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
        self.names = ", ".join((*config, *credentials))
        self.config: dict[str, Any] = build_profile_map(_read(config))
        self.credentials = _read(credentials)
        profiles = self.config["profiles"]
        merged = {name: profiles.get(name, {}) | values for name, values in self.credentials.items()}
        self.merged = self.config | {"profiles": profiles | merged}


def _paths(configured: Sequence[str] | None, variable: str, default: str) -> list[str]:
    named = [path for path in configured or () if path.strip()]
    return [expand_path(path) for path in named or [os.environ.get(variable, default)]]


def _read(paths: Sequence[str]) -> Sections:
    parser = configparser.RawConfigParser(strict=False)
    for path in filter(os.path.isfile, paths):
        try:
            parser.read_string(Path(path).read_text("utf-8-sig"))
        except OSError:  # the AWS CLI skips it too, since another source may have the keys
            continue
        except UnicodeError:
            summary = f"The AWS configuration {path} is not UTF-8 text."
            raise CredentialsError(summary, "Save it as UTF-8.", code="invalid_aws_config") from None
        except configparser.Error as error:  # its text quotes the line, which may hold a key
            line = getattr(error, "lineno", None) or vars(error)["errors"][0][0]
            hint = "Each line must be `[section]`, or `name = value` under one."
            summary = f"Line {line} of the AWS configuration {path} cannot be read."
            raise CredentialsError(summary, hint, code="invalid_aws_config") from None
    return {name: {key: _value(text) for key, text in parser.items(name)} for name in parser.sections()}


def _value(text: str) -> str | dict[str, str]:
    """Parse a value. Indented lines under an empty value are a table, as in a `services` section."""
    if not text.startswith("\n"):
        return text
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in text.split("\n")) if key}
