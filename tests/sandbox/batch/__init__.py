"""AWS Batch, with what moto lacks: states that take time, the order of deletes, updates, paging and jobs that end."""

import copy
import re
import time
import uuid

from tests.sandbox.aws import ACCOUNT
from tests.sandbox.batch import rules
from tests.sandbox.batch.jobs import Jobs
from tests.sandbox.batch.rules import refuse
from tests.sandbox.restjson import RestJson

LINKED_ROLE = f"arn:aws:iam::{ACCOUNT}:role/aws-service-role/batch.amazonaws.com/AWSServiceRoleForBatch"


class Batch(Jobs, RestJson):
    """A job succeeds, unless its command is `false` or `sleep infinity`.

    An environment with a subnet whose id contains "missing" turns INVALID.
    """

    service = "batch"
    invalid = "ClientException"
    broken = ("ServerException", "Internal error", 500)

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.reset()

    def reset(self):
        with self.lock:
            self.objects = {}
            """By ARN, as a describe call shows them."""
            self.delay = 0.05
            """Seconds that each passing state lasts."""
            self.stale_reads = 0
            """How many describe calls after a write still show the object as it was."""
            self.unplaceable = {}
            """By a job's name, the statusReason with which it stays RUNNABLE."""
            self.page_size, self.rate = 100, None
            self._due, self._stale, self._child_reasons, self._placed = {}, {}, {}, {}
            self._faults.clear()
            self.calls.clear()

    def holdings(self):
        """The live objects, such as `job-queue/main`. A job counts until it ends."""
        with self.lock:
            self._advance()
            ended = ("DELETED", "INACTIVE", "SUCCEEDED", "FAILED")
            return sorted(arn.split(":", 5)[5] for arn, it in self.objects.items() if it.get("status") not in ended)

    def get(self, resource):
        """The object itself, for a test to look at or to change behind the provider's back."""
        with self.lock:
            self._advance()
            same_name = (it for arn, it in self.objects.items() if arn.endswith(f":{resource}"))
            return min(same_name, key=lambda it: it.get("status") == "DELETED")  # another account may have had one

    def create_compute_environment(self, computeEnvironmentName, serviceRole="", **rest):
        serviceRole = serviceRole or LINKED_ROLE
        rules.check_environment(rest)
        arn = self._claim("compute-environment", computeEnvironmentName, rest)
        names = {"computeEnvironmentName": computeEnvironmentName, "computeEnvironmentArn": arn}
        role = serviceRole if serviceRole.startswith("arn:") else f"arn:aws:iam::{ACCOUNT}:role/{serviceRole}"
        cluster = f"arn:aws:ecs:{self.region}:{self.account}:cluster/{computeEnvironmentName}_Batch_{uuid.uuid4()}"
        made = self.objects[arn] = {"state": "ENABLED", "tags": {}, "ecsClusterArn": cluster, **rest, **names}
        made["serviceRole"], made["uuid"] = role, str(uuid.uuid4())
        rules.fill_environment(made)
        self._pass_through(arn, "CREATING")
        return names

    def update_compute_environment(self, computeEnvironment, **changes):
        arn, environment = self._at_rest("compute-environment", computeEnvironment)
        updated = rules.updated_environment(environment, changes, LINKED_ROLE)
        self._remember(arn)
        self.objects[arn] = updated
        self._pass_through(arn, "UPDATING")
        return {"computeEnvironmentArn": arn}

    def delete_compute_environment(self, computeEnvironment):
        arn, environment = self._at_rest("compute-environment", computeEnvironment)
        if environment["state"] != "DISABLED":
            refuse("Cannot delete, compute environment must be DISABLED.")
        if any(each["computeEnvironment"] == arn for it in self._queues() for each in it["computeEnvironmentOrder"]):
            refuse("Cannot delete, found existing JobQueue relationship")
        self._remember(arn)
        jobs = self._running_on(arn)
        if jobs and rules.compute_type(environment).startswith("FARGATE"):
            environment |= {"status": "INVALID", "statusReason": "CLIENT_ERROR - The cluster has active tasks"}
            return
        for job in jobs:
            job |= {"status": "FAILED", "statusReason": "Host EC2 terminated."}
        self._pass_through(arn, "DELETING")

    def describe_compute_environments(self, computeEnvironments=None, **page):
        return self.page("computeEnvironments", self._describe("compute-environment", computeEnvironments), **page)

    def create_job_queue(self, jobQueueName, **rest):
        kind = self._check_queue(rest, needs_environments=True)
        if rest.setdefault("jobQueueType", kind) != kind:
            refuse(f"The compute environments are of the type {kind}.")
        arn = self._claim("job-queue", jobQueueName, rest)
        names = {"jobQueueName": jobQueueName, "jobQueueArn": arn}
        self.objects[arn] = {"state": "ENABLED", "tags": {}, "jobStateTimeLimitActions": [], **rest, **names}
        self._pass_through(arn, "CREATING")
        return names

    def update_job_queue(self, jobQueue, **changes):
        arn, queue = self._at_rest("job-queue", jobQueue)
        if "schedulingPolicyArn" in changes and "schedulingPolicyArn" not in queue:
            refuse("A scheduling policy cannot be added to a FIFO job queue.")
        self._check_queue(changes, needs_environments="computeEnvironmentOrder" in changes)
        self._remember(arn)
        queue |= changes
        self._pass_through(arn, "UPDATING")
        return {"jobQueueArn": arn}

    def delete_job_queue(self, jobQueue):
        arn, queue = self._at_rest("job-queue", jobQueue)
        if queue["state"] != "DISABLED":
            refuse("Cannot delete, job queue must be DISABLED.")
        for job in self.jobs():
            if job["jobQueue"] == arn:
                self.terminate_job(job["jobId"], "The job queue was deleted.")
        self._remember(arn)
        self._pass_through(arn, "DELETING")

    def describe_job_queues(self, jobQueues=None, **page):
        return self.page("jobQueues", self._describe("job-queue", jobQueues), **page)

    def create_scheduling_policy(self, name, fairsharePolicy=None, **rest):
        shares = rules.shares({}, fairsharePolicy or {})
        arn = self._claim("scheduling-policy", name, rest)
        self.objects[arn] = {"name": name, "arn": arn, "tags": {}, "fairsharePolicy": shares, **rest}
        return {"name": name, "arn": arn}

    def update_scheduling_policy(self, arn, fairsharePolicy=None):
        policy = self._live("scheduling-policy", arn)[1]
        self._remember(arn)
        policy["fairsharePolicy"] = rules.shares(policy["fairsharePolicy"], fairsharePolicy or {})

    def delete_scheduling_policy(self, arn):
        self._live("scheduling-policy", arn)
        if any(queue.get("schedulingPolicyArn") == arn for queue in self._queues()):
            refuse("Cannot delete, the scheduling policy is in use by a job queue.")
        self._remember(arn)
        del self.objects[arn]

    def describe_scheduling_policies(self, arns):
        if not all(arn.startswith("arn:") for arn in arns):
            refuse("Only ARNs are accepted.")
        return {"schedulingPolicies": self._describe("scheduling-policy", arns)}

    def list_scheduling_policies(self, **page):
        return self.page("schedulingPolicies", [{"arn": it["arn"]} for it in self._all("scheduling-policy")], **page)

    def register_job_definition(self, jobDefinitionName, **rest):
        rules.check_name_and_tags(jobDefinitionName, rest)
        definition = rules.registered(rest, self.arn("consumable-resource"))
        revision = 1 + max((it["revision"] for it in self._revisions(jobDefinitionName)), default=0)
        arn = self.arn(f"job-definition/{jobDefinitionName}:{revision}")
        names = {"jobDefinitionName": jobDefinitionName, "jobDefinitionArn": arn, "revision": revision}
        self._remember(arn)
        self.objects[arn] = {**definition, **names, "status": "ACTIVE"}
        return names

    def deregister_job_definition(self, jobDefinition):
        if definition := self.objects.get(self._resolve("job-definition", jobDefinition)):
            self._remember(definition["jobDefinitionArn"])
            definition["status"] = "INACTIVE"

    def describe_job_definitions(self, jobDefinitions=None, jobDefinitionName=None, status=None, **page):
        if jobDefinitions and (jobDefinitionName or status):
            refuse("jobDefinitions cannot be used with other parameters.")
        if not all(re.search(r":\d+$", each) for each in jobDefinitions or []):
            refuse("Each job definition needs a revision.")
        found = self._describe("job-definition", jobDefinitions)
        found = [it for it in found if jobDefinitionName in (None, it["jobDefinitionName"])]
        return self.page("jobDefinitions", [it for it in found if status in (None, it["status"])], **page)

    def tag_resource(self, resourceArn, tags):
        tagged = self._live("", resourceArn)[1]
        rules.check_name_and_tags("any", {"tags": tags and tagged["tags"] | tags})
        self._remember(resourceArn)
        tagged["tags"] |= tags

    def untag_resource(self, resourceArn, tagKeys):
        self._remember(resourceArn)
        for key in tagKeys:
            self._live("", resourceArn)[1]["tags"].pop(key, None)

    def list_tags_for_resource(self, resourceArn):
        tags = self._live("", resourceArn)[1]["tags"]
        return {"tags": tags} if tags else {}

    def _resolve(self, kind, key):
        if key.startswith("arn:") and key.split(":")[4] != self.account:
            return self.arn("foreign")
        return key if key.startswith("arn:") else self.arn(f"{kind}/{key}")

    def _all(self, kind):
        self._advance()
        prefix = self.arn(f"{kind}/")
        return [it for arn, it in self.objects.items() if arn.startswith(prefix)]

    def _queues(self):
        return [it for it in self._all("job-queue") if it["status"] != "DELETED"]

    def _revisions(self, name):
        return [it for it in self._all("job-definition") if it["jobDefinitionName"] == name]

    def _describe(self, kind, keys):
        if len(keys or []) > 100:
            refuse("At most 100 names or ARNs are accepted.")
        self._advance()
        arns = [self._resolve(kind, key) for key in keys] if keys else list(self.objects)
        seen = (self._seen(arn) for arn in arns if arn.startswith(self.arn(f"{kind}/")))
        return [{key: value for key, value in it.items() if value != {}} for it in seen if it]

    def _seen(self, arn):
        return self._stale[arn].pop() if self._stale.get(arn) else self.objects.get(arn)

    def _remember(self, arn):
        self._stale[arn] = [copy.deepcopy(self.objects.get(arn))] * self.stale_reads

    def _live(self, kind, key):
        self._advance()
        arn = self._resolve(kind, key)
        if self.objects.get(arn, {"status": "DELETED"}).get("status") == "DELETED":
            refuse(f"{arn} does not exist")
        return arn, self.objects[arn]

    def _at_rest(self, kind, key):
        arn, found = self._live(kind, key)
        if found["status"] not in ("VALID", "INVALID"):
            refuse(f"Cannot update or delete, {arn} is being modified.")
        return arn, found

    def _claim(self, kind, name, request):
        rules.check_name_and_tags(name, request)
        self._advance()
        arn = self.arn(f"{kind}/{name}")
        if self.objects.get(arn, {"status": "DELETED"}).get("status") != "DELETED":
            refuse("Object already exists", 409)
        self._remember(arn)
        return arn

    def _check_queue(self, request, needs_environments):
        if "schedulingPolicyArn" in request:
            self._live("scheduling-policy", request["schedulingPolicyArn"])
        kinds = set()
        for slot in request.get("computeEnvironmentOrder", []):
            slot["computeEnvironment"], environment = self._live("compute-environment", slot["computeEnvironment"])
            if environment["status"] != "VALID":
                refuse(f"Compute Environment {slot['computeEnvironment']} is not valid.")
            kinds.add(rules.queue_type(environment))
        if needs_environments and len(kinds) != 1:
            refuse("A job queue needs compute environments, all of one kind.")
        return next(iter(kinds), None)

    def _pass_through(self, arn, status):
        self.objects[arn] |= {"status": status, "statusReason": status.capitalize()}
        self._due[arn] = time.monotonic() + self.delay

    def _advance(self):
        for arn in list(self._due):
            while arn in self._due and self._due[arn] <= time.monotonic():
                due, it = self._due.pop(arn), self.objects.get(arn, {})
                if "jobId" in it:
                    if self._step(it):
                        self._due[arn] = due + max(self.delay, 0.01)
                elif it.get("status") == "DELETING":
                    it["status"] = "DELETED"
                elif any("missing" in subnet for subnet in it.get("computeResources", {}).get("subnets", [])):
                    it |= {
                        "status": "INVALID",
                        "statusReason": "CLIENT_ERROR - The subnet does not exist",
                    }
                else:
                    it |= {"status": "VALID", "statusReason": "Healthy"}
