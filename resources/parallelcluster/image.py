"""The image resource."""

from collections.abc import Iterator
from typing import Any

from resources.clients.pcluster import Json, Pcluster, Refused
from resources.common import name_prefix
from resources.common.aws.base import account_of
from resources.common.documents import clean, load_mapping, same_yaml
from resources.parallelcluster import image_check, listing
from resources.parallelcluster.arguments import IMAGE_ID, Stack, check_one_region, region_in, split_import_id
from resources.parallelcluster.image_users import OVERRIDE, Denied, Users, find_users
from resources.parallelcluster.remote import Remote
from resources.parallelcluster.stacks import StackResource
from tfplugin import (
    Context,
    IdentitySchema,
    ImportableModel,
    ListResult,
    Operation,
    OperationTimeoutError,
    Plan,
    ProviderError,
    Timeouts,
    UniqueIds,
    arg,
    config_validator,
    exactly_one,
    known,
    log,
    matches,
    output,
)

STALE_SECONDS = 10
"""For how long a cluster that this apply updates or destroys may still read as it was."""
_REBUILD = (
    "To rebuild an image under a cluster, give it image_id_prefix and set create_before_destroy "
    "(under Pulumi, the prefix is enough): the old AMI then goes last."
)


class Image(Stack, ImportableModel):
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
        "Starts a generated name, in place of `image_id`. With `create_before_destroy`, a rebuild then moves the "
        "clusters to the new AMI before it deletes the old one.",
        default=None,
        requires_replace=True,
        validator=matches(
            r"[a-zA-Z][a-zA-Z0-9-]{0,101}", "up to 102 letters, digits and hyphens, starting with a letter"
        ),
        replace_doc="unless it removes the prefix, or the image's name starts with the new one",
    )
    image_configuration: str = arg(
        "ParallelCluster's image configuration, as YAML text. Comments, layout and the order of keys make no change.",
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
        "Tells this build from another of the same name: its folder in S3.", use_state_for_unknown=True
    )
    cloud_account: str | None = output("The AWS account that it is in.", use_state_for_unknown=True)
    image_build_status: str = output("The build's status, such as `BUILD_COMPLETE`.", use_state_for_unknown=True)
    cloudformation_stack_status: str | None = output(
        "The status of the build's stack. Null after a successful build, whose stack removes itself.",
        use_state_for_unknown=True,
    )

    @config_validator
    def one_name(self) -> None:
        exactly_one(self, "image_id", "image_id_prefix")

    @config_validator
    def one_region(self) -> None:
        check_one_region(self.region, self.image_configuration)

    @property
    def account(self) -> str | None:
        return self.cloud_account or super().account

    @property
    def ids(self) -> UniqueIds:
        """A description has the stack until the build is done, and the AMI from then on."""
        return self.build_id, self.ami_id, self.cloudformation_stack_arn

    def take(self, found: Json) -> None:
        super().take(found)
        ami = found.get("ec2AmiInfo") or {}
        tags = {
            tag.get("key"): tag.get("value") for tag in ami.get("tags") or found.get("cloudformationStackTags") or []
        }
        self.id = self.image_id = found["imageId"]
        self.image_build_status, self.ami_id = found["imageBuildStatus"], ami.get("amiId")
        self.cloudformation_stack_status = found.get("cloudformationStackStatus")
        self.build_id = tags.get("parallelcluster:s3_image_dir") or self.build_id
        self.cloud_account = self.account or account_of(tags.get("parallelcluster:build_log"))


class RemoteImage(Remote):
    kind, key, status_key = "image", "imageId", "imageBuildStatus"
    still_bills = (
        "What its build made, which may be an instance, is kept for you to look at. That still bills, until the next "
        "apply or destroy removes it."
    )


class ImageResource(StackResource[Image]):
    timeouts = Timeouts(create="3h", delete="3h")
    moves_from = ("aws-parallelcluster_image",)
    import_id_format = "IMAGE_ID[@REGION]"
    identity, list_config = IdentitySchema("image_id", optional=("region",)), listing.ImageFilter
    name_field, document_field = "image_id", "image_configuration"
    name_advice = f" {_REBUILD}"

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        if stored.get("unread_arguments") is None:
            stored["unread_arguments"] = cls.unread_arguments(stored)

    def modify_plan(self, ctx: Context[Image], plan: Plan[Image]) -> None:
        if plan.old:
            name_prefix.plan_prefix(plan, "image_id_prefix", plan.old.id)
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[Image], plan: Plan[Image]) -> None:
        if plan.old is not None:  # a replacement is planned again, as a create
            return
        defaults, new = self.api.settings.cluster_defaults, plan.new
        checked = not defaults or defaults.plan_check != "off"
        if checked or plan.replaced:
            Pcluster(self.api, ctx, None).require_one_api(if_reachable=True)
        if checked:
            api = Pcluster(self.api, ctx, plan.config.region or region_in(new.image_configuration))
            name = new.image_id if known(new, "image_id") else None
            image_check.check_build(RemoteImage(api, name or "(not named yet)"), new.image_configuration)

    def validate_destroy(self, ctx: Context[Image], old: Image) -> None:
        """A cluster that names the AMI fails only the apply, since this plan may change or destroy it first."""
        if not old.ami_id:
            return
        try:
            users = find_users(Pcluster(self.api, ctx, old.region), old.ami_id, old.id)
        except ProviderError as problem:
            if isinstance(problem, Denied) and not old.force_delete:
                raise
            log.info("could not look for the clusters that use the image: %s", problem.summary)
            return
        if users.naming and old.force_delete:
            detail = "force_delete allows that. Until they have another AMI, their queues that use it start no node."
            ctx.warn(f"{_title(old)} will be deleted, and these clusters use it: {_listed(users.naming)}.", detail)
        elif not old.force_delete and (refusal := _refusal(old, users)):
            ctx.warn(refusal.summary, f"The apply fails unless it changes or destroys them first. {refusal.detail}")

    def create(self, ctx: Context[Image], new: Image) -> None:
        new.image_id = new.image_id or name_prefix.generate(ctx, new.image_id_prefix or "")
        remote = self.remote(ctx, new)
        request = {"imageConfiguration": clean(new.image_configuration), **remote.named, **new.validation()}
        self.build(ctx, new, remote, "build-image", request)

    def read(self, ctx: Context[Image], state: Image) -> None:
        remote = self.remote(ctx, state)
        if text := remote.configuration(self.refresh(remote, state)):
            state.image_configuration, state.unread_arguments = text, []

    def delete(self, ctx: Context[Image], old: Image) -> None:
        remote = self.remote(ctx, old)
        if not old.force_delete and remote.describe()[remote.status_key] != "DELETE_IN_PROGRESS":
            _require_unused(remote.api, old)
        self._delete(ctx, old, remote)

    def _delete(self, ctx: Context[Image], old: Image, remote: Remote) -> None:
        def send() -> Json | None:
            remote.describe()  # the request takes only a name
            try:
                return remote.api.call("delete-image", **remote.named, force=old.force_delete or None)
            except Refused as refusal:
                if "running workflow" in refusal.message:  # not even `force` ends a build
                    return None
                if "used by" in refusal.message or "shared" in refusal.message:
                    hint = "To delete it anyway, set force_delete = true, apply, and destroy again."
                    raise ProviderError(refusal.summary, hint, at="force_delete") from refusal
                raise

        ctx.wait_until(f"the build of {remote.title} to end", send)
        remote.wait_deleted()

    def rollback(self, ctx: Context[Image], made: Image, old: Image | None) -> bool:
        """The next apply would never meet a generated name."""
        if old is not None or ctx.config.image_id:
            return False
        self._delete(ctx, made, self.remote(ctx, made))
        return True

    def import_state(self, state: Image, import_id: str) -> None:
        name, region = split_import_id(import_id, IMAGE_ID)
        state.id = state.image_id = name
        state.region = region or ""

    def list_resources(self, ctx: Operation, where: listing.ImageFilter) -> Iterator[ListResult]:
        return listing.images(Pcluster(self.api, ctx, where.region), where)

    def address(self, api: Pcluster, model: Image) -> RemoteImage:
        return RemoteImage(api, model.image_id or model.id)


def _require_unused(api: Pcluster, image: Image) -> None:
    """Wait for the clusters that are changing, and refuse if any other may need the AMI."""
    caught_up, users = api.ctx.grace_period(min(STALE_SECONDS, api.ctx.remaining / 4)), Users()

    def unused() -> bool | None:
        nonlocal users
        users = find_users(api, image.ami_id, image.id) if image.ami_id else Users()
        if (refusal := _refusal(image, users)) and caught_up():
            raise ProviderError(refusal.summary, f"It was not deleted. {refusal.detail}")
        return None if refusal or users.changing else True

    try:
        api.ctx.wait_until(f"the clusters that may use the image {image.id}", unused)
    except OperationTimeoutError as late:
        if users.changing:
            late.detail = f"These are being updated or deleted: {_listed(users.changing)}. {late.detail} {OVERRIDE}"
        raise


def _refusal(image: Image, users: Users) -> ProviderError | None:
    if users.naming:
        detail = f"Without it, their queues that use it could start no node. {_REBUILD} {OVERRIDE}"
        return ProviderError(f"{_title(image)} is in use by these clusters: {_listed(users.naming)}.", detail)
    if users.unreadable:
        causes = "".join(f"\n- {each}" for each in sorted(users.unreadable))
        detail = f"The configuration of these clusters cannot be read:{causes}\n\n{OVERRIDE}"
        return ProviderError(f"Cannot check whether a cluster uses the image {image.id} ({image.ami_id}).", detail)
    return None


def _title(image: Image) -> str:
    return f"The image {image.id} ({image.ami_id})"


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(names))
