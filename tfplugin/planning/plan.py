"""Computes the planned state from the prior state and the configuration, and which changes require replacement."""

from typing import Generic

from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import UNKNOWN, UNSET, Object, Value, has_unknown, map_unknowns
from tfplugin.planning.compare import changed_fields, needs_update, same
from tfplugin.planning.write_only import unset_pair_arguments
from tfplugin.schema.model import M, absent, dump, empty, from_wire, load, set_wire
from tfplugin.schema.nested import from_aliases, members, pair_members, without_write_only
from tfplugin.schema.shape import Attribute, Shape

UNREAD = "unread_arguments"


class Plan(Generic[M]):
    """A planned create or update, as `modify_plan` and `validate_plan` receive it.

    `old` is the prior state, or None for a create, and `new` is the planned state. The CLI plans a replacement twice:
    first as an update that has `replace_attributes`, then as a create.

    During the apply it plans again, with more values known. Whatever was known the first time must stay the same.
    """

    def __init__(self, shape: Shape, prior: Object | None, config: Object, private: dict[str, str]) -> None:
        config = map_unknowns(config, UNKNOWN)  # drops refinements, which an equal stored value might not satisfy
        self._shape, self._prior, self._config = shape, prior, config
        never_replace = [*(prior.get(UNREAD) or ()), *unset_pair_arguments(shape, prior)] if prior else []
        self._replace_overrides = dict.fromkeys(never_replace, False)
        settable = from_aliases(shape, config) | {n: None for n, a in shape.attributes.items() if not a.field.settable}
        self.old: M | None = None if prior is None else load(shape.python, prior)
        self.new: M = load(shape.python, propose(shape, without_write_only(shape, settable), prior))
        self.config: M = load(shape.python, settable)
        """The configuration as the user wrote it: an unset argument is None, even if it has a default."""
        self.private = private
        """Private state. A replacement's second plan and the old object's delete get what its first plan put here."""
        self.replaced: M | None = None
        """In `validate_plan`, the stored object that this plan replaces. See also `Resource.is_replacement_for`."""
        self.recreates = False
        """In `validate_plan`, whether this create is for a stored object that the refresh did not find."""

    def changed(self, *names: str) -> bool:
        """Return whether any of these attributes changes. With no names, whether `update` would be called."""
        attributes = [self._attribute(name) for name in names]
        if (prior := self._prior) is None:
            return True
        planned = dump(self.new)
        if not names:
            return needs_update(self._shape, prior, planned)
        return not all(same(each, prior[each.name], planned[each.name]) for each in attributes)

    def keep_prior(self, name: str) -> None:
        """Plan the stored value of an attribute instead of the configured one, if the CLI's rules allow that."""
        attribute = self._attribute(name)
        if self._prior is not None:
            self._replace_overrides[name] = False
            if _may_keep(attribute, self._config[name], self._prior[name]):
                set_wire(self.new, name, self._prior[name])

    def requires_replace(self, name: str, needed: bool = True) -> None:
        """Set whether a change of this attribute replaces the object. This overrides the model's options."""
        self._replace_overrides[self._attribute(name).name] = needed

    @property
    def replace_attributes(self) -> list[str]:
        """The changed attributes that require replacement."""
        if (prior := self._prior) is None:
            return []
        planned = dump(self.new)
        return [
            name
            for name in sorted(changed_fields(self._shape, prior, planned))
            if self._replace_overrides.get(
                name, _requires_replace(self._shape.attributes[name], prior[name], planned[name])
            )
        ]

    def finalize(self) -> None:
        """Plan aliases and `unread_arguments`, and make an update's outputs unknown. Runs after `modify_plan`."""
        planned, prior = dump(self.new), self._prior
        for name, attribute in self._shape.attributes.items():
            written = self._config[name]
            if attribute.field.alias_of and written is None:
                set_wire(self.new, name, planned[attribute.field.alias_of])
            elif not attribute.field.settable and written is not None:  # the CLI accepts only that or the stored value
                set_wire(
                    self.new, name, prior[name] if prior and _may_keep(attribute, written, prior[name]) else written
                )
        if UNREAD in planned and (prior is None or planned[UNREAD]):
            set_wire(self.new, UNREAD, self._still_unread(planned))
        if prior is not None and self.changed():
            self._replace_overrides = dict.fromkeys(self._shape.attributes, False) | dict.fromkeys(
                self.replace_attributes, True
            )
            self.new = load(self._shape.python, _mark_unknown(self._shape, dump(self.new), self._config))

    def _still_unread(self, planned: Object) -> Value:
        if self._prior is None:
            return []
        if any(has_unknown(planned[name]) for name in planned[UNREAD]):
            return UNKNOWN
        return [name for name in planned[UNREAD] if not self.changed(name)]

    def _attribute(self, name: str) -> Attribute:
        if name not in self._shape.attributes:
            raise AttributeError(f"{self._shape.python.__name__} has no field {name}")
        return self._shape.attributes[name]


def propose(shape: Shape, config: Object, prior: Object | None, *, respell: bool = True) -> Object:
    """Return the configuration with defaults and computed values. With `respell`, equal values keep the stored form."""
    return {name: _propose(each, config[name], prior, respell) for name, each in shape.attributes.items()}


def _propose(attribute: Attribute, config: Value, prior: Object | None, respell: bool) -> Value:
    stored = None if prior is None else prior[attribute.name]
    if config is None:
        if attribute.has_default:
            default = absent(attribute)
            return stored if respell and stored is not None and same(attribute, stored, default) else default
        if attribute.computed and prior is None:
            return UNKNOWN if attribute.is_output else UNSET
        return stored if attribute.computed else None
    wanted = config
    if attribute.nested:
        wanted = _propose_members(attribute, attribute.nested, config, stored, respell)
    elif respell and _may_respell(attribute, config) and same(attribute, stored, config):
        return stored if _may_keep(attribute, config, stored) else config
    in_other_order = attribute.shape.kind == "set" and _same_members(stored, wanted)
    return stored if in_other_order else wanted


def _may_respell(attribute: Attribute, config: Value) -> bool:
    """Return whether the stored form of an equal value may be planned.

    For a collection of several elements it may not: if one of them was unknown, an earlier plan has already fixed the
    form of the others. That does not apply if the attribute requires replacement.
    """
    return attribute.field.requires_replace or not isinstance(config, list | dict) or len(config) < 2


def _same_members(stored: Value, wanted: Value) -> bool:
    if not _are_lists(stored, wanted):
        return False
    return all(each in stored for each in wanted) and all(each in wanted for each in stored)


def _propose_members(attribute: Attribute, nested: Shape, config: Value, stored: Value, respell: bool) -> Value:
    """Plan each nested object. It keeps stored forms only from a counterpart that an earlier plan also found."""
    kind, key = attribute.shape.kind, attribute.field.key
    in_place = {(id(a), id(b)) for a, b in zip(config, stored, strict=False)} if _are_lists(config, stored) else ()

    def member(item: Object, counterpart: Object | None) -> Object:
        steady = bool(key) if kind == "set" else kind != "list" or (id(item), id(counterpart)) in in_place
        return propose(nested, item, counterpart, respell=respell and steady)

    def unchanged(item: Object, counterpart: Object) -> bool:
        return not changed_fields(nested, counterpart, propose(nested, item, counterpart))

    return pair_members(attribute.shape, config, stored, member, unchanged, key)


def _are_lists(*values: Value) -> bool:
    return all(isinstance(each, list) for each in values)


def _may_keep(attribute: Attribute, config: Value, stored: Value) -> bool:
    """Return whether the CLI accepts the stored value as the plan for this configured one."""
    if config is None:
        return stored is None or attribute.computed
    if stored is None or has_unknown(config):
        return False
    if (nested := attribute.nested) is None:
        return True
    wanted, current = list(members(attribute.shape, config)), list(members(attribute.shape, stored))
    if [step for step, _ in wanted] != [step for step, _ in current]:
        return False
    return attribute.shape.kind == "set" or all(
        _may_keep(each, item[name], counterpart[name])
        for (_, item), (_, counterpart) in zip(wanted, current, strict=True)
        for name, each in nested.attributes.items()
    )


def _mark_unknown(shape: Shape, planned: Object, config: Object | None) -> Object:
    """Make unknown each unset computed attribute that does not `use_state_for_unknown`."""
    result = dict(planned)
    for name, attribute in shape.attributes.items():
        written = (config or {}).get(name)
        if attribute.computed and not attribute.field.use_state_for_unknown and written is None:
            result[name] = UNKNOWN if attribute.is_output else UNSET
        elif attribute.nested and written is not None:
            result[name] = _mark_nested_unknown(attribute, attribute.nested, planned[name], written)
    return result


def _mark_nested_unknown(attribute: Attribute, nested: Shape, planned: Value, config: Value) -> Value:
    return pair_members(
        attribute.shape,
        planned,
        config,
        lambda item, counterpart: item if counterpart is None else _mark_unknown(nested, item, counterpart),
        lambda item, counterpart: not changed_fields(nested, item, propose(nested, counterpart, item)),
    )


def _requires_replace(attribute: Attribute, old: Value, new: Value) -> bool:
    """Return whether the model's options require a replacement for this change, or might once it is known."""
    field, shape, nested = attribute.field, attribute.shape, attribute.nested
    if same(attribute, old, new):
        return False
    if field.requires_replace:
        return True
    try:
        if field.requires_replace_if and field.requires_replace_if(from_wire(shape, old), from_wire(shape, new)):
            return True
    except UnknownValueError:
        return True
    return nested is not None and _nested_requires_replace(attribute, nested, old, new)


def _nested_requires_replace(attribute: Attribute, nested: Shape, old: Value, new: Value) -> bool:
    def forces(before: Object, after: Object) -> bool:
        return any(_requires_replace(each, before[name], after[name]) for name, each in nested.attributes.items())

    shape, key, nothing = attribute.shape, attribute.field.key, empty(nested)
    try:
        from_wire(shape, new)
    except UnknownValueError:
        return _may_require_replace(nested)
    olds, news = list(members(shape, old)), list(members(shape, new))
    if key and all(isinstance(item[key], str | int) for _, item in olds + news):
        olds = [((item[key],), item) for _, item in olds]
        news = [((item[key],), item) for _, item in news]
    elif shape.kind == "set":
        before, after = [item for _, item in olds], [item for _, item in news]
        added = any(all(forces(a, b) for a in [*before, nothing]) for b in after)
        return added or any(all(forces(a, b) for b in [*after, nothing]) for a in before)
    was, will = dict(olds), dict(news)
    return any(forces(was.get(step, nothing), will.get(step, nothing)) for step in was | will)


def _may_require_replace(shape: Shape) -> bool:
    return any(
        each.field.requires_replace
        or each.field.requires_replace_if
        or (each.nested and _may_require_replace(each.nested))
        for each in shape.attributes.values()
    )
