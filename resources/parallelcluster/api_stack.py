"""What the parameters of the API's own stack let it build. ParallelCluster's dry run does not look at them."""

from collections.abc import Iterator
from typing import NamedTuple

from resources.clients.pcluster import Json, Pcluster
from resources.common.documents import load_mapping
from resources.parallelcluster import outline, storage
from tfplugin import ProviderError

IAM_ACTIONS = ("iam:CreateRole", "iam:AttachRolePolicy", "iam:PutRolePolicy")
IAM_ADVICE = (
    "ParallelCluster was not allowed to set up an IAM role. An API stack may do that only with EnableIamAdminAccess = "
    "true, or with a PermissionsBoundaryPolicy that the YAML gives as its PermissionsBoundary. Even then it attaches "
    "only a few of AWS's policies, and those whose name or path starts with parallelcluster. Or name existing roles "
    "in the YAML. With pcluster_cli, your own identity needs the denied action."
)
_MODULES_OWN_POLICY = ":policy/pcluster-login-nodes-elb-"
"""aws-tf/terraform-aws-parallelcluster adds this one to every API stack. It grants nothing in IAM."""


class Needs(NamedTuple):
    """What a configuration asks of the API's role."""

    roles: list[str]
    """For each role that ParallelCluster would create, the setting that names an existing one instead."""
    boundary_key: str
    boundary: object
    linked_storage: list[str]
    """FSx file systems that are linked to S3."""

    def beyond(self, held: "Needs") -> "Needs":
        return self._replace(
            roles=[each for each in self.roles if each not in held.roles],
            linked_storage=[each for each in self.linked_storage if each not in held.linked_storage],
        )


class Unable(ProviderError):
    """The API is certain to fail at this."""


def cluster_needs(text: str) -> Needs:
    document = load_mapping(text)
    iam, links = outline.section(document, "Iam"), ("ImportPath", "ExportPath", "DataRepositoryAssociations")
    linked = [each.name for each in storage.managed(text) if any(map(each.settings.get, links))]
    return Needs(list(_cluster_roles(document)), "Iam.PermissionsBoundary", iam.get("PermissionsBoundary"), linked)


def image_needs(text: str) -> Needs:
    """The cleanup role is left out: from 3.14 on, one that exists in the account is used."""
    iam = outline.section(load_mapping(text), "Build", "Iam")
    roles = [] if _names_role(iam) else ["Build.Iam.InstanceRole"]
    return Needs(roles, "Build.Iam.PermissionsBoundary", iam.get("PermissionsBoundary"), [])


def check(api: Pcluster, title: str, needs: Needs) -> None:
    """Raises Unable, or a Problem if further policies of the API's role may allow it. Only if its stack was read."""
    if not (target := api.target) or "EnableIamAdminAccess" not in (given := target.parameters):
        return
    if given.get("ParallelClusterFunctionRole"):  # the user's own role, to which no parameter applies
        return
    policies = given.get("ParallelClusterFunctionAdditionalPolicies", "").split(",")
    kind = ProviderError if any(each.strip() and _MODULES_OWN_POLICY not in each for each in policies) else Unable
    summary = f"The API stack {target.stack} cannot create the IAM roles of {title}."
    otherwise = (
        f"Or name existing roles in {', '.join(needs.roles)}.\n\nIf this apply changes the stack, apply that first "
        'with -target. If you have given the API\'s role these rights yourself, set plan_check = "off".'
    )
    if needs.roles and (boundary := given.get("PermissionsBoundaryPolicy")):
        if needs.boundary != boundary:
            fix = f"It creates only roles with its PermissionsBoundaryPolicy. Set {needs.boundary_key} to {boundary}."
            raise kind(summary, f"{fix} {otherwise}")
    elif needs.roles and given["EnableIamAdminAccess"] != "true":
        fix = "Its parameter EnableIamAdminAccess is false. Set that to true, or set its PermissionsBoundaryPolicy."
        raise kind(summary, f"{fix} {otherwise}")
    if needs.linked_storage and given.get("EnableFSxS3Access") == "false":
        raise ProviderError(
            f'The API stack {target.stack} may not link the FSx storage "{needs.linked_storage[0]}" to S3.',
            "Set its parameter EnableFSxS3Access to true, and name the bucket in FsxS3Buckets.",
        )


def _cluster_roles(document: Json) -> Iterator[str]:
    scheduling = outline.section(document, "Scheduling")
    nodes = {
        "HeadNode": outline.section(document, "HeadNode"),
        **{f"SlurmQueues[{name}]": each for name, each in outline.named(scheduling, "SlurmQueues").items()},
        **{
            f"Pools[{name}]": it for name, it in outline.named(outline.section(document, "LoginNodes"), "Pools").items()
        },
    }
    yield from (
        f"{key}.Iam.InstanceRole" for key, each in nodes.items() if not _names_role(outline.section(each, "Iam"))
    )
    if not outline.section(document, "Iam", "Roles").get("LambdaFunctionsRole"):
        yield "Iam.Roles.LambdaFunctionsRole"


def _names_role(iam: Json) -> bool:
    return bool(iam.get("InstanceRole") or iam.get("InstanceProfile"))
