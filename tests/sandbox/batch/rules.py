"""What AWS Batch refuses and what it fills in, as its documentation has it."""

import copy
import re
import struct

from tests.sandbox.restjson import Refusal

_SCALING = {"minvCpus", "maxvCpus", "desiredvCpus"}
_FARGATE_KEYS = {"type", "maxvCpus", "subnets", "securityGroupIds"}


def refuse(message, status=400):
    raise Refusal("ClientException", message, status)


def check_name_and_tags(name, request):
    if not re.fullmatch(r"[\w-]{1,128}", name, re.ASCII):
        refuse(f"The name {name} is not valid.")
    if "tags" in request and not 0 < len(request["tags"]) <= 50:
        refuse("Give 1 to 50 tags.")


def is_fargate(environment):
    return environment.get("computeResources", {}).get("type", "").startswith("FARGATE")


def check_environment(environment):
    resources = environment.get("computeResources")
    if environment["type"] == "UNMANAGED":
        return
    if not resources or not resources.get("subnets") or "unmanagedvCpus" in environment:
        refuse("A managed environment needs computeResources with subnets, and takes no unmanagedvCpus.")
    if is_fargate(environment):
        if extra := resources.keys() - _FARGATE_KEYS:
            refuse(f"{min(extra)} is not applicable for Fargate.")
        return
    if missing := [key for key in ("minvCpus", "instanceTypes", "instanceRole") if resources.get(key) in (None, [])]:
        refuse(f"{missing[0]} is required.")
    if not resources["minvCpus"] <= resources.get("desiredvCpus", resources["minvCpus"]) <= resources["maxvCpus"]:
        refuse("desiredvCpus should be between minvCpus and maxvCpus.")
    if {"launchTemplateId", "launchTemplateName"} <= resources.get("launchTemplate", {}).keys():
        refuse("Give launchTemplateId or launchTemplateName, not both.")


def fill_environment(environment):
    resources = environment.get("computeResources")
    if resources and not is_fargate(environment):
        resources.setdefault("desiredvCpus", resources["minvCpus"])
        default = "EKS_AL2023" if "eksConfiguration" in environment else "ECS_AL2023"
        for image in resources.setdefault("ec2Configuration", [{"imageType": default}]):
            image["batchImageStatus"] = "LATEST"


def updated_environment(environment, changes, linked_role):
    updated, wanted = copy.deepcopy(environment), dict(changes.get("computeResources", {}))
    resources, linked = updated.get("computeResources", {}), environment["serviceRole"] == linked_role
    if "serviceRole" in changes and linked != (changes["serviceRole"] == linked_role):
        refuse("The service role cannot change between a custom role and the service-linked role.")
    if wanted.get("desiredvCpus", float("inf")) < resources.get("desiredvCpus", 0):
        refuse("Manually scaling down compute environment is not supported.")
    if is_fargate(environment):
        if extra := wanted.keys() - (_FARGATE_KEYS - {"type"}):
            refuse(f"{min(extra)} cannot be updated for Fargate.")
        wanted = {key: value for key, value in wanted.items() if value != []}
    elif extra := wanted.keys() - _SCALING:
        if not linked or resources.get("allocationStrategy", "BEST_FIT") == "BEST_FIT":
            refuse(f"{min(extra)} can be updated only with the service-linked role and without BEST_FIT.")
        if wanted.get("type", "").startswith("FARGATE"):
            refuse("The type cannot change from EC2 to Fargate.")
    wanted.pop("updateToLatestImageVersion", None)
    for key, value in wanted.items():
        resources[key] = value
        if value == "" or (key == "launchTemplate" and "" in value.values()):
            del resources[key]
    if "desiredvCpus" in resources and "desiredvCpus" not in wanted:
        resources["desiredvCpus"] = min(max(resources["desiredvCpus"], resources["minvCpus"]), resources["maxvCpus"])
    updated |= {key: value for key, value in changes.items() if key != "computeResources"}
    check_environment(updated)
    fill_environment(updated)
    return updated


def shares(held, changes):
    policy = {"shareDecaySeconds": 0, "computeReservation": 0, "shareDistribution": [], **held, **changes}
    for share in policy["shareDistribution"]:
        weight = share.get("weightFactor", 1)
        if not 0.00009 < weight < 1000:
            refuse("weightFactor must be between 0.0001 and 999.9999.")
        (share["weightFactor"],) = struct.unpack("f", struct.pack("f", weight))
    return policy


def registered(request):
    """The definition as a describe call will show it."""
    definition = {"tags": {}, "parameters": {}, **request}
    kinds = [key for key in request if key.endswith("Properties") and key != "consumableResourceProperties"]
    if len(kinds) != 1 or (kinds == ["nodeProperties"]) != (request["type"] == "multinode"):
        refuse("Give the one kind of properties that fits the type.")
    if request.get("timeout", {}).get("attemptDurationSeconds", 60) < 60:
        refuse("attemptDurationSeconds must be at least 60.")
    for rule in request.get("retryStrategy", {}).get("evaluateOnExit", []):
        rule["action"] = rule["action"].lower()
    ranges = request.get("nodeProperties", {}).get("nodeRangeProperties", [])
    containers = [request.get("containerProperties"), *(each.get("container") for each in ranges)]
    for container in filter(None, containers):
        _fill_container(container, "FARGATE" in request.get("platformCapabilities", []))
    if pod := request.get("eksProperties", {}).get("podProperties"):
        pod.setdefault("dnsPolicy", "ClusterFirst" if "hostNetwork" in pod else "ClusterFirstWithHostNet")
        pod.setdefault("hostNetwork", True)
        for container in pod.get("containers", []):
            container.setdefault("name", "Default")
            container.setdefault("imagePullPolicy", "IfNotPresent")
    return definition | {"containerOrchestrationType": "EKS" if pod else "ECS"}


def _fill_container(container, fargate):
    if not container.get("image"):
        refuse("Image should not be null or empty.")
    for key in ("command", "environment", "mountPoints", "secrets", "ulimits", "volumes", "resourceRequirements"):
        container.setdefault(key, [])
    container["environment"] = [each for each in reversed(container["environment"]) if each.get("value")]
    if fargate:
        container.setdefault("fargatePlatformConfiguration", {"platformVersion": "LATEST"})
        container.setdefault("runtimePlatform", {"operatingSystemFamily": "LINUX", "cpuArchitecture": "X86_64"})


def submitted(queue, definition, request):
    if queue["state"] != "ENABLED":
        refuse(f"JobQueue {queue['jobQueueArn']} is not in ENABLED state.")
    fair = "schedulingPolicyArn" in queue
    if fair != ("shareIdentifier" in request):
        refuse("A job needs a shareIdentifier if, and only if, its queue has a scheduling policy.")
    if fair and "schedulingPriorityOverride" not in request and "schedulingPriority" not in definition:
        refuse("A job on a fair-share queue needs a scheduling priority.")
    job = {"jobDefinition": definition["jobDefinitionArn"], "startedAt": 0, "dependsOn": [], "tags": {}}
    job |= {key: request[key] for key in ("shareIdentifier", "dependsOn", "tags", "arrayProperties") if key in request}
    job["parameters"] = definition["parameters"] | request.get("parameters", {})
    if container := definition.get("containerProperties"):
        command = request.get("containerOverrides", {}).get("command", container["command"])
        job["container"] = {"image": container["image"], "command": command}
    return job


def finish(job, exit_code, at):
    job |= {"status": "FAILED" if exit_code else "SUCCEEDED", "stoppedAt": at}
    if array := job.get("arrayProperties"):
        array["statusSummary"] = {job["status"]: array["size"]}
        job |= {"statusReason": "Array Child Job failed"} if exit_code else {}
    else:
        job["statusReason"] = "Essential container in task exited"
        job.setdefault("container", {}).update(exitCode=exit_code, logStreamName=f"{job['jobName']}/default/0")
