"""Sets up the provider's log, which the CLI reads from stderr as one JSON object per line."""

import json
import os
import time

from tfplugin.base.imports import deferred
from tfplugin.base.secrets import mask

with deferred("traceback"):  # importing it would add a tenth to the start-up time
    import logging

log = logging.getLogger("provider")

_LEVELS = {"INFO": logging.INFO, "WARN": logging.WARNING, "ERROR": logging.ERROR, "OFF": logging.CRITICAL}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return json.dumps(
            {
                "@level": {"WARNING": "warn", "CRITICAL": "error"}.get(record.levelname, record.levelname.lower()),
                "@message": mask(super().format(record)),
                "@timestamp": f"{second}.{int(record.created % 1 * 1e6):06}Z",
            }
        )


def start() -> None:
    """Start logging at the level of TF_LOG. Libraries' loggers stay silent, since they log headers and signed URLs."""
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    log.addHandler(handler)
    log.propagate = False
    wanted = os.environ.get("TF_LOG_PROVIDER") or os.environ.get("TF_LOG") or "OFF"
    log.setLevel(_LEVELS.get(wanted.upper(), logging.DEBUG))
