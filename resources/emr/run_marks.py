"""Keeps the marks of unrecorded job runs (see common/runs/marks.py) in the tags of their virtual cluster.

EMR cannot change the tags of a run that has finished, so a mark on the run itself could never be removed.
"""

import contextlib
import time

from resources.clients import Clients
from resources.clients.aws import Service
from resources.common.aws.tags import MARK_PREFIX, MAX_TAGS
from resources.emr.base import CLUSTER, describe, translate_not_found
from tfplugin import ApiError, NotFoundError

STALE_SECONDS = 30 * 86400
"""After this time, a mark that no apply came back for is removed."""


class ClusterMarks:
    """Get it with `clients.get(ClusterMarks)`. A mark's key ends with the request id, and its value is the time."""

    def __init__(self, _: Clients) -> None:
        self._arns: dict[str, str] = {}
        self._stale: dict[str, list[str]] = {}
        self._removable: set[str] = set()

    def request_ids(self, service: Service, cluster_id: str) -> list[str]:
        try:
            cluster = describe(service, CLUSTER, id=cluster_id)
        except NotFoundError:
            return []
        marks = {key: value for key, value in cluster.get("tags", {}).items() if key.startswith(MARK_PREFIX)}
        stale = [key for key, at in marks.items() if at.isdecimal() and int(at) < time.time() - STALE_SECONDS]
        self._arns[cluster_id], self._stale[cluster_id] = cluster["arn"], stale
        return [key.removeprefix(MARK_PREFIX) for key in marks if key not in stale]

    def add(self, service: Service, cluster_id: str, request_id: str) -> None:
        arn, key = self._arn(service, cluster_id), MARK_PREFIX + request_id
        with translate_not_found():
            if cluster_id not in self._removable:  # prove the right to remove a mark before adding one
                keys = [key, *self._stale.get(cluster_id, [])]
                service.call("untag_resource", resourceArn=arn, tagKeys=keys[:MAX_TAGS])
                self._removable.add(cluster_id)
            try:
                service.call("tag_resource", resourceArn=arn, tags={key: str(int(time.time()))})
            except ApiError as error:
                if error.api_code != "ValidationException" or not self._is_full(service, cluster_id):
                    raise
                service.ctx.warn(
                    f"The virtual cluster {cluster_id} has {MAX_TAGS} tags, so there is no room for this run's mark.",
                    "If this apply is killed, the next one starts the run again. Lower -parallelism to avoid that.",
                    code="no_room_for_mark",
                )

    def remove(self, service: Service, cluster_id: str, request_id: str) -> None:
        arn = self._arn(service, cluster_id)
        with translate_not_found():
            service.call("untag_resource", resourceArn=arn, tagKeys=[MARK_PREFIX + request_id])

    def _arn(self, service: Service, cluster_id: str) -> str:
        if cluster_id not in self._arns:
            self._arns[cluster_id] = describe(service, CLUSTER, id=cluster_id)["arn"]
        return self._arns[cluster_id]

    def _is_full(self, service: Service, cluster_id: str) -> bool:
        """Guess whether the tag limit caused a refusal: EMR documents no message, and marks may have gone since."""
        with contextlib.suppress(NotFoundError):
            return len(describe(service, CLUSTER, id=cluster_id).get("tags", {})) > MAX_TAGS // 2
        return False
