"""Reads how a job finished from its description: the container that matters, its exit code and its log stream."""

from resources.common.aws.mapping import Json


def main_container(job: Json) -> Json:
    """Return the job's container. If it has several, return the first that failed."""
    groups = [*job.get("ecsProperties", {}).get("taskProperties", []), *job.get("eksAttempts", [])[-1:]]
    containers = [each for group in groups for each in group.get("containers", [])] or [job.get("container", {})]
    chosen: Json = next((each for each in containers if each.get("exitCode")), containers[0])
    return chosen


def failure_details(job: Json, container: Json) -> str:
    children = job.get("arrayProperties", {})
    facts = {
        "Exit code": container.get("exitCode"),
        "Container": container.get("reason"),
        "Failed children": children.get("statusSummary", {}).get("FAILED"),
        "Log stream": container.get("logStreamName"),
    }
    return " ".join(f"{label}: {str(fact).rstrip('.')}." for label, fact in facts.items() if fact is not None)
