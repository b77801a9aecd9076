"""Log lines as the host reads them: one JSON object per line on stderr."""

import json
import os
import time

from tfplugin.base.imports import deferred
from tfplugin.base.secrets import mask

with deferred("traceback"):  # a tenth of a launch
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
    """Libraries' loggers stay silent at every level: their lines hold headers and signed addresses."""
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    log.addHandler(handler)
    log.propagate = False
    wanted = os.environ.get("TF_LOG_PROVIDER") or os.environ.get("TF_LOG") or "OFF"
    log.setLevel(_LEVELS.get(wanted.upper(), logging.DEBUG))
