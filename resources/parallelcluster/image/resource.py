"""Implements the image resource."""

from collections.abc import Iterator
from typing import Any

from resources.clients.pcluster import Json, Pcluster, RefusedError
from resources.common import name_prefix
from resources.common.documents import clean
from resources.parallelcluster import listing
from resources.parallelcluster.arguments import IMAGE_ID, region_in, split_import_id
from resources.parallelcluster.image import plan_checks
from resources.parallelcluster.image.ami_users import FORCE_DELETE_HINT, AmiUsers, ClusterAccessDeniedError, find_users
from resources.parallelcluster.image.model import ImageModel, RemoteImage
from resources.parallelcluster.remote import RemoteStack
from resources.parallelcluster.stacks import StackResource
from tfplugin import (
    Context,
    IdentitySchema,
    ListResult,
    Operation,
    OperationTimeoutError,
    Plan,
    ProviderError,
    Timeouts,
    known,
    log,
    under_pulumi,
)

STALE_SECONDS = 10
"""How long reads may still show the old state of a cluster that this apply updates or destroys."""


class ImageResource(StackResource[ImageModel]):
    timeouts = Timeouts(create="3h", delete="3h")
    moves_from = ("aws-parallelcluster_image",)
    import_id_format = "IMAGE_ID[@REGION]"
    identity, list_config = IdentitySchema("image_id", optional=("region",)), listing.ImageFilter
    name_field, document_field = "image_id", "image_configuration"

    def name_conflict_hint(self) -> str:
        return _rebuild_hint()

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        if stored.get("unread_arguments") is None:
            stored["unread_arguments"] = cls.unread_arguments(stored)

    def modify_plan(self, ctx: Context[ImageModel], plan: Plan[ImageModel]) -> None:
        if plan.old:
            name_prefix.plan_prefix(plan, "image_id_prefix", plan.old.id)
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[ImageModel], plan: Plan[ImageModel]) -> None:
        if plan.old is not None:  # a replacement is planned again, as a create
            return
        defaults, new = self.api.settings.cluster_defaults, plan.new
        checked = not defaults or defaults.plan_check != "off"
        if checked or plan.replaced:
            Pcluster(self.api, ctx, None).require_one_api(if_reachable=True)
        if checked:
            api = Pcluster(self.api, ctx, plan.config.region or region_in(new.image_configuration))
            name = new.image_id if known(new, "image_id") else None
            plan_checks.check_build(RemoteImage(api, name or "(not named yet)"), new.image_configuration)

    def validate_destroy(self, ctx: Context[ImageModel], old: ImageModel) -> None:
        """Warn of clusters that use the AMI. Only the apply refuses, since this plan may change them first."""
        if not old.ami_id:
            return
        try:
            users = find_users(Pcluster(self.api, ctx, old.region), old.ami_id, old.id)
        except ProviderError as error:
            if isinstance(error, ClusterAccessDeniedError) and not old.force_delete:
                raise
            log.info("could not look for the clusters that use the image: %s", error.summary)
            return
        if users.naming and old.force_delete:
            detail = "force_delete allows that. Until they have another AMI, the queues that use it cannot start nodes."
            ctx.warn(
                f"{_title(old)} will be deleted, and these clusters use it: {_join_names(users.naming)}.",
                detail,
                code="image_in_use",
            )
        elif not old.force_delete and (refusal := _in_use_error(old, users)):
            ctx.warn(
                refusal.summary,
                f"The apply fails unless it changes or destroys them first. {refusal.detail}",
                code=refusal.code,
            )

    def create(self, ctx: Context[ImageModel], new: ImageModel) -> None:
        new.image_id = new.image_id or name_prefix.generate(ctx, new.image_id_prefix or "")
        remote = self.remote(ctx, new)
        request = {"imageConfiguration": clean(new.image_configuration), **remote.name_parameter, **new.validation()}
        self.create_stack(ctx, new, remote, "build-image", request)

    def read(self, ctx: Context[ImageModel], state: ImageModel) -> None:
        remote = self.remote(ctx, state)
        if text := remote.configuration(self.refresh(remote, state)):
            state.image_configuration, state.unread_arguments = text, []

    def delete(self, ctx: Context[ImageModel], old: ImageModel) -> None:
        remote = self.remote(ctx, old)
        if not old.force_delete and remote.describe()[remote.status_key] != "DELETE_IN_PROGRESS":
            _require_unused(remote.api, old)
        self._delete(ctx, old, remote)

    def _delete(self, ctx: Context[ImageModel], old: ImageModel, remote: RemoteStack) -> None:
        def send() -> Json | None:
            remote.describe()  # the request takes only a name
            try:
                return remote.api.call("delete-image", **remote.name_parameter, force=old.force_delete or None)
            except RefusedError as refusal:
                if "running workflow" in refusal.message:  # not even `force` cancels a build
                    return None
                if "used by" in refusal.message or "shared" in refusal.message:
                    hint = "To delete it anyway, set force_delete = true, apply, and destroy again."
                    raise ProviderError(refusal.summary, hint, code="image_in_use", at="force_delete") from refusal
                raise

        ctx.wait_until(f"the build of {remote.title} to finish", send)
        remote.wait_deleted()

    def rollback(self, ctx: Context[ImageModel], created: ImageModel, old: ImageModel | None) -> bool:
        """Delete a new image that has a generated name, because no later apply could find it."""
        if old is not None or ctx.config.image_id:
            return False
        self._delete(ctx, created, self.remote(ctx, created))
        return True

    def import_state(self, state: ImageModel, import_id: str) -> None:
        name, region = split_import_id(import_id, IMAGE_ID)
        state.id = state.image_id = name
        state.region = region or ""

    def list_resources(self, ctx: Operation, where: listing.ImageFilter) -> Iterator[ListResult]:
        return listing.images(Pcluster(self.api, ctx, where.region), where)

    def make_remote(self, api: Pcluster, model: ImageModel) -> RemoteImage:
        return RemoteImage(api, model.image_id or model.id)


def _require_unused(api: Pcluster, image: ImageModel) -> None:
    """Wait for the clusters that are changing, and refuse if any other may need the AMI."""
    stale_period_over, users = api.ctx.grace_period(min(STALE_SECONDS, api.ctx.remaining / 4)), AmiUsers()

    def unused() -> bool | None:
        nonlocal users
        users = find_users(api, image.ami_id, image.id) if image.ami_id else AmiUsers()
        if (refusal := _in_use_error(image, users)) and stale_period_over():
            raise ProviderError(refusal.summary, f"It was not deleted. {refusal.detail}", code=refusal.code)
        return None if refusal or users.changing else True

    try:
        api.ctx.wait_until(f"the clusters that may use the image {image.id}", unused)
    except OperationTimeoutError as timeout:
        if users.changing:
            timeout.detail = (
                f"These are being updated or deleted: {_join_names(users.changing)}. "
                f"{timeout.detail} {FORCE_DELETE_HINT}"
            )
        raise


def _in_use_error(image: ImageModel, users: AmiUsers) -> ProviderError | None:
    if users.naming:
        detail = f"Without it, the queues that use it could not start nodes. {_rebuild_hint()} {FORCE_DELETE_HINT}"
        return ProviderError(
            f"{_title(image)} is in use by these clusters: {_join_names(users.naming)}.", detail, code="image_in_use"
        )
    if users.unreadable:
        causes = "".join(f"\n- {each}" for each in sorted(users.unreadable))
        detail = f"The configuration of these clusters cannot be read:{causes}\n\n{FORCE_DELETE_HINT}"
        return ProviderError(
            f"Cannot check whether a cluster uses the image {image.id} ({image.ami_id}).",
            detail,
            code="image_users_unreadable",
        )
    return None


def _rebuild_hint() -> str:
    lifecycle = "" if under_pulumi() else " and create_before_destroy"
    return (
        f"To rebuild an image that a cluster uses, set image_id_prefix{lifecycle}, so that the old AMI is deleted last."
    )


def _title(image: ImageModel) -> str:
    return f"The image {image.id} ({image.ami_id})"


def _join_names(names: list[str]) -> str:
    return ", ".join(sorted(names))
