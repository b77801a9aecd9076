"""Stands in for Kueue in the sandbox's shell, as far as an apply waits for it: it calls each queue active."""

import threading

READY = {
    "type": "Active",
    "status": "True",
    "reason": "Ready",
    "message": "",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}


def activate_queues(cluster):
    for plural in ("clusterqueues", "localqueues"):
        threading.Thread(target=_follow, args=(cluster, plural), daemon=True).start()


def _follow(cluster, plural):
    for event in cluster.watch(cluster.path(plural, None)):
        if event["type"] in ("ADDED", "MODIFIED"):
            meta = event["object"]["metadata"]
            status = {"conditions": [READY | {"observedGeneration": meta["generation"]}]}
            path = cluster.path(plural, meta.get("namespace"), meta["name"])
            cluster.call("PATCH", f"{path}/status", {"status": status})
