"""The jobs of the Batch fake."""

import time
import uuid

from tests.sandbox.batch import rules
from tests.sandbox.batch.rules import refuse

LIVE = ["SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING"]
_SUMMARY = ("jobId", "jobName", "status", "isTerminated")


class Jobs:
    """A part of `Batch`."""

    def jobs(self):
        with self.lock:
            self._advance()
            return [it for it in self.objects.values() if "jobId" in it]

    def hold(self, arn, status):
        """Keep a job in this status until it is terminated."""
        with self.lock:
            self._due.pop(arn, None)
            self.objects[arn]["status"] = status
            return self.objects[arn]

    def submit_job(self, jobName, jobQueue, jobDefinition, **rest):
        rules.check_name_and_tags(jobName, rest)
        queue_arn, queue = self._live("job-queue", jobQueue)
        key = self._resolve("job-definition", jobDefinition)
        named = (it for it in reversed(self._all("job-definition")) if it["status"] == "ACTIVE")
        definition = next((it for it in named if key in (arn := it["jobDefinitionArn"], arn.rpartition(":")[0])), None)
        if definition is None:
            refuse(f"JobDefinition {jobDefinition} does not exist.")
        for dependency in rest.get("dependsOn", []):
            if "jobId" in dependency:
                self._live("job", dependency["jobId"])
        job = rules.submitted(queue, definition, rest)
        arn = self.arn(f"job/{(job_id := str(uuid.uuid4()))}")
        names = {"jobName": jobName, "jobId": job_id, "jobArn": arn}
        self._remember(arn)
        self.objects[arn] = {**job, **names, "jobQueue": queue_arn, "status": "SUBMITTED", "createdAt": _now()}
        self._due[arn] = time.monotonic() + self.delay
        return names

    def describe_jobs(self, jobs):
        return {"jobs": self._describe("job", jobs)}

    def list_jobs(self, jobQueue, filters=(), jobStatus="RUNNING", **page):
        arn = self._live("job-queue", jobQueue)[0]
        assert [each["name"] for each in filters] in ([], ["JOB_NAME"]), "the sandbox has no other filter"
        key, (wanted,) = ("jobName", filters[0]["values"]) if filters else ("status", [jobStatus])
        jobs = [it for it in self._describe("job", None) if (it["jobQueue"], it[key]) == (arn, wanted)]
        summaries = [{key: it[key] for key in _SUMMARY if key in it} for it in reversed(jobs)]
        return self.page("jobSummaryList", summaries, **page)

    def terminate_job(self, jobId, reason):
        arn, job = self._live("job", jobId)
        if job["status"] in LIVE:
            job |= {"isTerminated": True, "statusReason": reason}
            self._due[arn] = time.monotonic() + self.delay

    def _step(self, job):
        """Move a job on by one state. Returns whether it will move again by itself."""
        if job["status"] not in LIVE:  # a test has finished it
            return False
        before = [self.objects.get(job["jobArn"].replace(job["jobId"], d.get("jobId", "-"))) for d in job["dependsOn"]]
        awaited = {each["status"] for each in before if each}
        command = job.get("container", {}).get("command")
        if job["status"] == "PENDING" and awaited & set(LIVE):  # even one that is terminated waits for them
            return True
        if job.get("isTerminated") or "FAILED" in awaited:
            job |= {"status": "FAILED", "stoppedAt": _now()}
            job.setdefault("statusReason", "Dependent Job failed")
        elif job["status"] != "RUNNING":
            job["status"] = LIVE[LIVE.index(job["status"]) + 1]
            job["startedAt"] = _now() if job["status"] == "RUNNING" else 0
            return True
        elif command != ["sleep", "infinity"]:
            rules.finish(job, exit_code=int(command == ["false"]), at=_now())
        return False


def _now():
    return int(time.time() * 1000)
