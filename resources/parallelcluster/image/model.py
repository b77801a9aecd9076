"""Declares the image resource's attributes, and how to address an image in ParallelCluster."""

from resources.clients.pcluster import Json
from resources.common.aws.base import account_of
from resources.common.documents import load_mapping, same_yaml
from resources.parallelcluster.arguments import IMAGE_ID, StackModel, check_one_region
from resources.parallelcluster.remote import RemoteStack
from tfplugin import ImportableModel, UniqueIds, arg, config_validator, exactly_one, matches, output


class ImageModel(StackModel, ImportableModel):
    """A custom AMI, built by ParallelCluster.

    Destroying or replacing it removes the AMI, its snapshots and its build logs. That fails while a cluster
    in the region names the AMI, unless `force_delete` is set. A plan checks a new configuration for misspelt
    keys; ParallelCluster's validators run only in the apply.
    """

    image_id: str = arg(
        "The image's name in ParallelCluster. Set this or `image_id_prefix`.",
        computed=True,
        requires_replace=True,
        validator=IMAGE_ID,
    )
    image_id_prefix: str | None = arg(
        "The start of a generated name, in place of `image_id`. With `create_before_destroy`, a rebuild then moves the "
        "clusters to the new AMI before it deletes the old one.",
        default=None,
        requires_replace=True,
        validator=matches(
            r"[a-zA-Z][a-zA-Z0-9-]{0,101}", "up to 102 letters, digits and hyphens, starting with a letter"
        ),
        replace_doc="unless it removes the prefix, or the image's name starts with the new one",
    )
    image_configuration: str = arg(
        "ParallelCluster's image configuration, as YAML text. Comments, layout and the order of "
        "keys are ignored when comparing.",
        requires_replace=True,
        validator=load_mapping,
        semantic_equals=same_yaml,
        unreadable=True,
    )
    force_delete: bool = arg(
        "Delete the image even if it is shared, instances use it, a cluster names it, or the clusters cannot be "
        "read. Apply this before the destroy or the replacement.",
        default=False,
        local=True,
    )
    ami_id: str | None = output("The AMI's id.", use_state_for_unknown=True)
    build_id: str | None = output(
        "The build's folder in S3, which distinguishes it from other builds of the same name.",
        use_state_for_unknown=True,
    )
    cloud_account: str | None = output("The AWS account that it is in.", use_state_for_unknown=True)
    image_build_status: str = output("The build's status, such as `BUILD_COMPLETE`.", use_state_for_unknown=True)
    cloudformation_stack_status: str | None = output(
        "The status of the build's stack. Null after a successful build, whose stack removes itself.",
        use_state_for_unknown=True,
    )

    @config_validator
    def validate_name(self) -> None:
        exactly_one(self, "image_id", "image_id_prefix")

    @config_validator
    def validate_region(self) -> None:
        check_one_region(self.region, self.image_configuration)

    @property
    def account(self) -> str | None:
        return self.cloud_account or super().account

    @property
    def ids(self) -> UniqueIds:
        """The ids of this build. A description has the stack's until the build is done, and the AMI's from then on."""
        return self.build_id, self.ami_id, self.cloudformation_stack_arn

    def flatten(self, found: Json) -> None:
        super().flatten(found)
        ami = found.get("ec2AmiInfo") or {}
        tags = {
            tag.get("key"): tag.get("value") for tag in ami.get("tags") or found.get("cloudformationStackTags") or []
        }
        self.id = self.image_id = found["imageId"]
        self.image_build_status, self.ami_id = found["imageBuildStatus"], ami.get("amiId")
        self.cloudformation_stack_status = found.get("cloudformationStackStatus")
        self.build_id = tags.get("parallelcluster:s3_image_dir") or self.build_id
        self.cloud_account = self.account or account_of(tags.get("parallelcluster:build_log"))


class RemoteImage(RemoteStack):
    kind, key, status_key = "image", "imageId", "imageBuildStatus"
    billing_note = (
        "What its build created, which may include an instance, is kept for debugging. You are billed for that until "
        "the next apply or destroy removes it."
    )
