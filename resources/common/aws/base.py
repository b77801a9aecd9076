"""The base models and handlers of Batch's and EMR's types: region, account, tags and import ids.

hashicorp/aws stores an unset argument as "", 0, false or an empty collection, so its state does not show whether the
configuration has that value or none. Give such an argument that value as its `default`, so that both cases plan no
change after a `moved` block.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from resources.clients import Clients
from resources.clients.aws import Aws, Service
from resources.common.aws.mapping import Names
from resources.common.aws.tags import TaggedModel, Tags
from resources.common.filters import TagFilter
from tfplugin import (
    ApiError,
    Attribute,
    Context,
    DataSource,
    Model,
    Operation,
    Plan,
    ProviderError,
    Resource,
    Scope,
    UnknownValueError,
    arg,
    is_blank,
    log,
    matches,
    output,
)

REGION_PATTERN = r"[a-z]{2,4}(-[a-z]+)+-[0-9]+"
_REGION = matches(f"(?i:{REGION_PATTERN})", "a region such as us-east-1")
_REGION_DOC = (
    "The AWS region. Default: the provider's region when the object is created. "
    "A later change of the provider's region does not affect it."
)
ACTION_REGION_DOC = "The AWS region to run in. Default: the provider's."


def region_of(arn: str | None) -> str | None:
    return _part(arn, 3)


def account_of(arn: str | None) -> str | None:
    return _part(arn, 4)


def account_scope(account: str | None) -> Scope:
    return Scope("AWS account", account)


def is_denied(error: ApiError) -> bool:
    """Return whether IAM denied a call. A role that was enough for hashicorp/aws may lack muster's extra calls."""
    return "AccessDenied" in error.api_code


class CheckDeniedError(ProviderError):
    """The caller lacks the permission for a check that protects jobs or data."""

    code = "check_denied"


@contextlib.contextmanager
def safety_check(question: str, permissions: str, override: str = "apply force_destroy = true first") -> Iterator[None]:
    """Turn a denied call into an error with the permission and the override. `question` follows "Cannot check"."""
    try:
        yield
    except ApiError as error:
        if not is_denied(error):
            raise
        detail = f"{error.summary}\n\nAllow {permissions}. To go ahead without the check, {override}."
        raise CheckDeniedError(f"Cannot check {question}: permission denied.", detail) from error


@contextlib.contextmanager
def best_effort(operation: str) -> Iterator[None]:
    """Skip the rest of the block if it fails or reads an unknown value. For a check that only adds to a plan.

    A denied safety check is still raised, since the apply would be denied too.
    """
    try:
        yield
    except CheckDeniedError:
        raise
    except (ProviderError, UnknownValueError) as error:
        log.info("could not %s: %s", operation, error)


def split_import_id(import_id: str) -> tuple[str, str | None]:
    """Split `ID` or `ID@REGION` into id and region. The region of an ARN is the one in it."""
    name, _, region = (part.strip() for part in import_id.partition("@"))
    if region := region or region_of(name) or "":
        _REGION(region)
    return name, region.lower() or None


class RegionalModel(Model):
    """The base of a data source's model."""

    API_NAMES: ClassVar[Names] = {"id": None, "region": None}

    id: str = arg("The id that the service gave it.", computed=True, settable=False)
    region: str = arg(
        "The AWS region to look in. Default: the provider's.",
        computed=True,
        requires_replace=True,
        validator=_REGION,
        semantic_equals=lambda a, b: a.lower() == b.lower(),
    )


class AwsModel(TaggedModel, RegionalModel, docs={"region": _REGION_DOC}):
    """The base of a resource's model."""

    arn: str = output("Its ARN.", use_state_for_unknown=True)


class RegionFilter(TagFilter):
    """The base of a query's model."""

    region: str | None = arg("The AWS region to list. Default: the provider's.", default=None, validator=_REGION)


R = TypeVar("R", bound=RegionalModel)
T = TypeVar("T", bound=AwsModel)


class Region:
    """Chooses an object's region, and opens the service there. For handlers that cannot subclass AwsResource too."""

    def __init__(self, api: Clients, service: str) -> None:
        self._aws, self._service = api.get(Aws), service

    def service(self, ctx: Operation, state: RegionalModel | RegionFilter) -> Service:
        """Return a client for the object's region. If the region is unset, set it to the provider's."""
        state.region = state.region or self._aws.region
        return Service(self._aws, ctx, self._service, state.region.lower())

    def modify_plan(self, plan: Plan[Any]) -> None:
        with contextlib.suppress(UnknownValueError):
            if plan.old is None and plan.config.region is None:
                plan.new.region = self._aws.region

    def import_state(self, state: RegionalModel, import_id: str) -> None:
        state.id, region = split_import_id(import_id)
        if region:
            state.region = region

    def stored_scope(self, state: AwsModel) -> Scope:
        return account_scope(account_of(state.arn) or account_of(state.id))


class AwsDataSource(DataSource[R, Clients]):
    service_name: ClassVar[str]

    def service(self, ctx: Operation, state: R) -> Service:
        return Region(self.api, self.service_name).service(ctx, state)


class AwsResource(Resource[T, Clients]):
    """A subclass that overrides `modify_plan`, `import_state` or `move_state` must call this class's first."""

    service_name: ClassVar[str]

    def __init__(self, api: Clients) -> None:
        super().__init__(api)
        self.region, self.tags = Region(api, self.service_name), Tags(api)
        self.service = self.region.service

    def modify_plan(self, ctx: Context[T], plan: Plan[T]) -> None:
        self.tags.modify_plan(plan)
        self.region.modify_plan(plan)

    def import_state(self, state: T, import_id: str) -> None:
        self.region.import_state(state, import_id)

    def stored_scope(self, state: T) -> Scope:
        return self.region.stored_scope(state)

    def current_scope(self, ctx: Context[T], state: T) -> str:
        return self.service(ctx, state).account()

    @classmethod
    def move_state(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        _drop_zeros(cls.fields(), stored)


def _part(arn: str | None, index: int) -> str | None:
    parts = (arn or "").split(":")
    return parts[index] or None if len(parts) > 5 and parts[0] == "arn" else None


def _drop_zeros(attributes: Mapping[str, Attribute], stored: dict[str, Any]) -> None:
    """Make null the zero values that hashicorp/aws stores for unset arguments."""
    for name, attribute in attributes.items():
        value = stored.get(name)
        if attribute.nested:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    _drop_zeros(attribute.nested.attributes, item)
        elif attribute.required or attribute.is_output:
            continue
        elif value == "" or (not attribute.computed and (is_blank(value) or value == 0)):
            stored[name] = None
