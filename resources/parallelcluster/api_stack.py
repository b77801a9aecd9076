"""Checks that the API stack's parameters let it build a configuration. ParallelCluster's dry run ignores them."""

from collections.abc import Iterator
from typing import NamedTuple

from resources.clients.pcluster import Json, Pcluster
from resources.common.documents import load_mapping
from resources.parallelcluster import config_sections, storage
from tfplugin import ProviderError, cli_flag

IAM_ACTIONS = ("iam:CreateRole", "iam:AttachRolePolicy", "iam:PutRolePolicy")
IAM_HINT = (
    "ParallelCluster was not allowed to set up an IAM role. An API stack may do that only with EnableIamAdminAccess = "
    "true, or with a PermissionsBoundaryPolicy that the YAML gives as its PermissionsBoundary. Even then it attaches "
    "only a few of AWS's policies, and those whose name or path starts with parallelcluster. Or name existing roles "
    "in the YAML. With pcluster_cli, your own identity needs the denied action."
)
_MODULES_OWN_POLICY = ":policy/pcluster-login-nodes-elb-"
"""aws-tf/terraform-aws-parallelcluster adds this one to every API stack. It grants nothing in IAM."""


class RequiredPermissions(NamedTuple):
    """What the API's role must be allowed to create for a configuration."""

    roles: list[str]
    """For each role that ParallelCluster would create, the setting that names an existing one instead."""
    boundary_key: str
    boundary: object
    linked_storage: list[str]
    """FSx file systems that are linked to S3."""

    def minus(self, existing: "RequiredPermissions") -> "RequiredPermissions":
        """Return the needs that an existing cluster does not have already."""
        return self._replace(
            roles=[each for each in self.roles if each not in existing.roles],
            linked_storage=[each for each in self.linked_storage if each not in existing.linked_storage],
        )


class ApiStackError(ProviderError):
    """The API stack is certain to lack a permission that the configuration needs."""

    code = "api_lacks_permission"


def cluster_needs(text: str) -> RequiredPermissions:
    document = load_mapping(text)
    iam, links = config_sections.section(document, "Iam"), ("ImportPath", "ExportPath", "DataRepositoryAssociations")
    linked = [each.name for each in storage.managed(text) if any(map(each.settings.get, links))]
    return RequiredPermissions(
        list(_cluster_roles(document)), "Iam.PermissionsBoundary", iam.get("PermissionsBoundary"), linked
    )


def image_needs(text: str) -> RequiredPermissions:
    """Return a build's needs, without the cleanup role: from 3.14 on, an existing one in the account is used."""
    iam = config_sections.section(load_mapping(text), "Build", "Iam")
    roles = [] if _names_role(iam) else ["Build.Iam.InstanceRole"]
    return RequiredPermissions(roles, "Build.Iam.PermissionsBoundary", iam.get("PermissionsBoundary"), [])


def check(api: Pcluster, title: str, needs: RequiredPermissions) -> None:
    """Raise an error if the API's stack was read and its parameters do not allow what is needed.

    The error is an `ApiStackError`, unless the API's role has additional policies that may allow it.
    """
    if not (target := api.target) or "EnableIamAdminAccess" not in (parameters := target.parameters):
        return
    if parameters.get("ParallelClusterFunctionRole"):  # the user's own role, to which no parameter applies
        return
    policies = parameters.get("ParallelClusterFunctionAdditionalPolicies", "").split(",")
    error_type = (
        ProviderError if any(each.strip() and _MODULES_OWN_POLICY not in each for each in policies) else ApiStackError
    )
    summary = f"The API stack {target.stack} cannot create the IAM roles of {title}."
    otherwise = (
        f"Or name existing roles in {', '.join(needs.roles)}.\n\nIf this apply changes the stack, apply that first "
        f"with {cli_flag('target')}. If you have given the API's role these rights "
        'yourself, set plan_check = "off".'
    )
    if needs.roles and (boundary := parameters.get("PermissionsBoundaryPolicy")):
        if needs.boundary != boundary:
            hint = f"It creates only roles with its PermissionsBoundaryPolicy. Set {needs.boundary_key} to {boundary}."
            raise error_type(summary, f"{hint} {otherwise}", code="api_needs_permissions_boundary")
    elif needs.roles and parameters["EnableIamAdminAccess"] != "true":
        hint = "Its parameter EnableIamAdminAccess is false. Set that to true, or set its PermissionsBoundaryPolicy."
        raise error_type(summary, f"{hint} {otherwise}", code="api_cannot_create_roles")
    if needs.linked_storage and parameters.get("EnableFSxS3Access") == "false":
        raise ProviderError(
            f'The API stack {target.stack} may not link the FSx storage "{needs.linked_storage[0]}" to S3.',
            "Set its parameter EnableFSxS3Access to true, and name the bucket in FsxS3Buckets.",
            code="api_cannot_link_s3",
        )


def _cluster_roles(document: Json) -> Iterator[str]:
    scheduling = config_sections.section(document, "Scheduling")
    nodes = {
        "HeadNode": config_sections.section(document, "HeadNode"),
        **{f"SlurmQueues[{name}]": each for name, each in config_sections.named(scheduling, "SlurmQueues").items()},
        **{
            f"Pools[{name}]": it
            for name, it in config_sections.named(config_sections.section(document, "LoginNodes"), "Pools").items()
        },
    }
    yield from (
        f"{key}.Iam.InstanceRole"
        for key, each in nodes.items()
        if not _names_role(config_sections.section(each, "Iam"))
    )
    if not config_sections.section(document, "Iam", "Roles").get("LambdaFunctionsRole"):
        yield "Iam.Roles.LambdaFunctionsRole"


def _names_role(iam: Json) -> bool:
    return bool(iam.get("InstanceRole") or iam.get("InstanceProfile"))
