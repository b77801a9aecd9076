"""Deletes the remaining Pods of an array's element that has lost one of its nodes.

An array's Job continues without a Pod that has failed. If that happens before the script starts, the element's other
Pods may never learn of it. They would wait forever, and keep their GPUs and their places in the Job.
"""

import time

from resources.clients.kube import POD, Object
from resources.kjob.run import deadline, pods
from resources.kjob.run.diagnosis import Layout, read_indexes
from resources.kjob.run.inspector import RunInspector
from tfplugin import ProviderError, log

EXIT_SECONDS = 30
"""The time allowed, beyond the grace period, for the Pods to exit by themselves. That way they keep their logs."""


class StrandedPods:
    """Lasts for the polls of one operation."""

    def __init__(self) -> None:
        self._since: dict[int, float] = {}
        self.deleted: set[int] = set()
        """The indexes whose Pods it has deleted."""

    def delete_overdue(self, inspector: RunInspector, root: Object, layout: Layout) -> None:
        failed, now = set(read_indexes(root, "failedIndexes")), time.monotonic()
        if not (failed and layout.array and layout.nodes > 1):
            return
        elements = {each // layout.nodes for each in failed}
        members = {element * layout.nodes + node for element in elements for node in range(layout.nodes)}
        left = members - failed - set(read_indexes(root, "completedIndexes"))
        self._since = {each: self._since.get(each, now) for each in left}
        allowed = deadline.grace_seconds(root["spec"]["template"]["spec"]) + EXIT_SECONDS
        for index in [each for each, since in self._since.items() if now - since >= allowed]:
            del self._since[index]
            for pod in inspector.list_pods_at(root, index):
                if pods.phase(pod) in ("Pending", "Running") and not pods.is_deleted(pod):
                    self._delete(inspector, pod["metadata"], index)

    def _delete(self, inspector: RunInspector, meta: Object, index: int) -> None:
        try:
            inspector.kube.delete(POD, meta["namespace"], meta["name"], uid=meta["uid"])
        except ProviderError as error:  # the other elements still run, so the wait goes on
            log.info("could not delete the Pod %s: %s", meta["name"], error)
        else:
            self.deleted.add(index)
