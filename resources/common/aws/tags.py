"""Implements `tags` and `tags_all` for Batch and EMR, with the provider's `default_tags` and `ignore_tags`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from resources.clients import Clients
from resources.clients.aws import Service
from resources.common.aws.consistency import wait_for_write
from resources.common.aws.mapping import Json, Names
from tfplugin import Model, Plan, ProviderError, UnknownValueError, arg, known_part, make_unknown

MAX_TAGS, MAX_KEY, MAX_VALUE = 50, 128, 256
MARK_PREFIX = "muster:unrecorded:"
"""The prefix of the tags that EMR job runs put on their virtual cluster while an apply waits for them."""
TAGS_DOC = "Its tags, which are added to the provider's `default_tags`. A tag whose value is null is left out."


def check_tags(tags: Mapping[str, str | None]) -> None:
    if len(tags) > MAX_TAGS:
        hint = f"AWS allows {MAX_TAGS}, default_tags included."
        raise ProviderError(f"There are {len(tags)} tags.", hint, code="too_many_tags")
    for key, value in tags.items():
        if not 0 < len(key) <= MAX_KEY or len(value or "") > MAX_VALUE:
            hint = f"A key takes 1 to {MAX_KEY} characters, and a value up to {MAX_VALUE}."
            raise ProviderError(f"The tag {key[:40]!r} has the wrong length.", hint, code="invalid_length")
        if _is_reserved(key):
            raise ProviderError(
                f"The tag {key!r} starts with aws:, which AWS reserves.", "Rename it.", code="reserved_tag"
            )


class TaggedModel(Model):
    API_NAMES: ClassVar[Names] = {"tags": None, "tags_all": None}

    tags: dict[str, str | None] = arg(TAGS_DOC, default={}, validator=check_tags)
    tags_all: dict[str, str] = arg(
        "`tags` merged with the provider's `default_tags`, without its `ignore_tags`.",
        computed=True,
        settable=False,
        may_hold_secrets=True,
    )


class Tags:
    """Plans, sends and reads a resource's tags.

    If the configuration sets a tag that `ignore_tags` covers, it is sent with the create and never again. The state has
    it in `tags` but not in `tags_all`, unlike a tag that was read before it came to be ignored.
    """

    def __init__(self, api: Clients) -> None:
        self._settings = api.settings

    def modify_plan(self, plan: Plan[Any]) -> None:
        """Plan `tags_all`. If a tag is unknown, so is `tags_all`; this does not raise UnknownValueError."""
        try:
            sent = self._defaults() | _own(plan.new)
            merged = self.visible(sent)
        except UnknownValueError:
            make_unknown(plan.new, "tags_all")
            return
        if plan.old is None or merged != (plan.old.tags_all or {}):
            try:
                check_tags(sent)
            except ProviderError as error:
                summary = f"Invalid tags, with default_tags: {error.summary}"
                raise ProviderError(summary, error.detail, code=error.code, at="tags") from None
            plan.new.tags_all = merged

    def request(self, new: TaggedModel, old: TaggedModel | None = None) -> Json:
        """Return the tags for a create request. Pass `old` if the request makes a new revision of an object."""
        wanted = self._defaults() | _own(new)
        if old:
            wanted = {key: wanted[key] for key in wanted.keys() - self.visible(wanted)} | self._wanted(old, new)
        return {"tags": wanted} if wanted else {}

    def read(self, state: TaggedModel, tags: Mapping[str, str] | None) -> None:
        """Set `tags` and `tags_all` from the tags that the service returned."""
        found, own = self.visible(tags), state.tags or {}
        inherited = {key for key in state.tags_all or {} if own.get(key) is None}
        inherited |= {
            key for key, it in self._known_defaults().items() if key not in own and it in (None, found.get(key))
        }
        ignored = own.keys() - self.visible(_own(state)) - set(state.tags_all or {})
        unread = {key: value for key, value in own.items() if value is None or key in ignored}
        state.tags = {**unread, **{key: value for key, value in found.items() if key not in inherited}}
        state.tags_all = found

    def read_own(self, state: TaggedModel, tags: Mapping[str, str] | None) -> None:
        """Read only the keys that the state has, in `tags` or in `tags_all`. A configuration can pin `tags_all`."""
        managed = {*_own(state), *(state.tags_all or ())}
        self.read(state, {key: value for key, value in (tags or {}).items() if key in managed})

    def update(
        self, service: Service, arn: str, old: TaggedModel, new: TaggedModel, find: Callable[[], Json] | None = None
    ) -> None:
        """Add and remove tags. If `find` is given, poll it until the object shows the new tags."""
        before, after = self.visible(old.tags_all), self.visible(self._wanted(old, new))
        if removed := sorted(before.keys() - after.keys()):
            service.call("untag_resource", resourceArn=arn, tagKeys=removed)
        if changed := {key: value for key, value in after.items() if before.get(key) != value}:
            service.call("tag_resource", resourceArn=arn, tags=changed)

        def shows(found: Json | None) -> bool:
            tags = (found or {}).get("tags", {})
            return found is None or (changed.items() <= tags.items() and tags.keys().isdisjoint(removed))

        if find and (removed or changed):
            wait_for_write(service.ctx, find, shows)

    def visible(self, tags: Mapping[str, str] | None) -> dict[str, str]:
        """Return the tags without ignored ones, the provider's own marks, and AWS's, which nobody can change."""
        block = self._settings.ignore_tags
        keys = _listed(block.keys if block else None, "TF_AWS_IGNORE_TAGS_KEYS")
        prefixes = _listed(block.key_prefixes if block else None, "TF_AWS_IGNORE_TAGS_KEY_PREFIXES")
        return {
            key: value
            for key, value in (tags or {}).items()
            if not (key in keys or key.startswith((*prefixes, MARK_PREFIX)) or _is_reserved(key))
        }

    def _wanted(self, old: TaggedModel, new: TaggedModel) -> dict[str, str]:
        after = new.tags_all or {}
        if after != (old.tags_all or {}):
            return after
        dropped = _own(old).keys() - self._defaults().keys()  # `ignore_changes` may pin tags_all while tags change
        return {key: value for key, value in after.items() if key not in dropped} | _own(new)

    def _defaults(self) -> dict[str, str]:
        block = self._settings.default_tags
        return dict(block.tags or {}) if block else {}

    def _known_defaults(self) -> dict[str, str | None]:
        """Return the default tags, with None for an unknown value such as `timestamp()`, so that a read can go on."""
        return (known_part(self._settings, "default_tags") or {}).get("tags") or {}


def _listed(given: set[str] | None, variable: str) -> tuple[str, ...]:
    """Merge a setting with its environment variable. Drop empty entries, since an empty prefix matches every key."""
    return tuple(filter(None, (*(given or ()), *map(str.strip, os.environ.get(variable, "").split(",")))))


def _own(state: TaggedModel) -> dict[str, str]:
    return {key: value for key, value in (state.tags or {}).items() if value is not None}


def _is_reserved(key: str) -> bool:
    return key.lower().startswith("aws:")
