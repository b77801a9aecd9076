"""The plan engine. Pure: from the prior state and the configuration to the planned state."""

from typing import Generic

from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import UNKNOWN, UNSET, Object, Value, has_unknown, map_unknowns
from tfplugin.planning.compare import changed_fields, needs_update, same
from tfplugin.schema.model import M, absent, dump, empty, from_wire, load, set_wire
from tfplugin.schema.nested import from_aliases, members, pair_members, without_write_only
from tfplugin.schema.shape import Attribute, Shape

UNREAD = "unread_arguments"


class Plan(Generic[M]):
    """A create or an update, as a handler's `plan` and `review` see it.

    `old` is None for a create. A replacement is planned twice: as an update that is `replacing`,
    then as a create, which gets the `notes` of the first. The old object's delete gets them too.

    The host plans again once unknown values are known, and what was known must then stay the same.
    """

    def __init__(self, shape: Shape, prior: Object | None, config: Object, notes: dict[str, str]) -> None:
        config = map_unknowns(config, UNKNOWN)  # a stored spelling need not start with the prefix of a refinement
        self._shape, self._prior, self._config = shape, prior, config
        self._forced = dict.fromkeys((prior or {}).get(UNREAD) or (), False)
        meant = from_aliases(shape, config) | {n: None for n, a in shape.attributes.items() if not a.field.settable}
        self.old: M | None = None if prior is None else load(shape.python, prior)
        self.new: M = load(shape.python, propose(shape, without_write_only(shape, meant), prior))
        self.config: M = load(shape.python, meant)
        """As the user wrote it: None where an argument is unset, even if it has a default."""
        self.private = notes
        self.replaced: M | None = None
        """In `review`: the stored object that this plan ends. For a create, see `Resource.is_replacement_for`."""
        self.recreates = False
        """In `review`: this create stands for a stored object that the refresh found gone."""

    def changed(self, *names: str) -> bool:
        """Whether any of these fields changes. With no names: anything that reaches the service."""
        attributes = [self._attribute(name) for name in names]
        if (prior := self._prior) is None:
            return True
        planned = dump(self.new)
        if not names:
            return needs_update(self._shape, prior, planned)
        return not all(same(each, prior[each.name], planned[each.name]) for each in attributes)

    def keep_prior(self, name: str) -> None:
        """Count the stored value as what the configuration means, as far as the host allows."""
        attribute = self._attribute(name)
        if self._prior is not None:
            self._forced[name] = False
            if _may_keep(attribute, self._config[name], self._prior[name]):
                set_wire(self.new, name, self._prior[name])

    def requires_replace(self, name: str, needed: bool = True) -> None:
        """Decide whether this field's change needs a new object, whatever the model declares."""
        self._forced[self._attribute(name).name] = needed

    @property
    def replace_attributes(self) -> list[str]:
        """The fields whose change needs a new object."""
        if (prior := self._prior) is None:
            return []
        planned = dump(self.new)
        return [
            name
            for name in sorted(changed_fields(self._shape, prior, planned))
            if self._forced.get(name, _forces(self._shape.attributes[name], prior[name], planned[name]))
        ]

    def finalize(self) -> None:
        """The framework's last step: its own fields, and then the unstable ones, which an update leaves open."""
        planned, prior = dump(self.new), self._prior
        for name, attribute in self._shape.attributes.items():
            written = self._config[name]
            if attribute.field.alias_of and written is None:
                set_wire(self.new, name, planned[attribute.field.alias_of])
            elif not attribute.field.settable and written is not None:  # the host takes that, or the stored value
                set_wire(
                    self.new, name, prior[name] if prior and _may_keep(attribute, written, prior[name]) else written
                )
        if UNREAD in planned and (prior is None or planned[UNREAD]):
            set_wire(self.new, UNREAD, self._still_unread(planned))
        if prior is not None and self.changed():
            self._forced = dict.fromkeys(self._shape.attributes, False) | dict.fromkeys(self.replace_attributes, True)
            self.new = load(self._shape.python, _unsettle(self._shape, dump(self.new), self._config))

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
    """The configuration with defaults, computed values and, if it may `respell`, the stored form of equal values."""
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
    elif respell and _is_single(attribute, config) and same(attribute, stored, config):
        return stored if _may_keep(attribute, config, stored) else config
    in_other_order = attribute.shape.kind == "set" and _same_members(stored, wanted)
    return stored if in_other_order else wanted


def _is_single(attribute: Attribute, config: Value) -> bool:
    """If one element of a collection was unknown, an earlier plan fixed the others' spelling, unless it replaced."""
    return attribute.field.requires_replace or not isinstance(config, list | dict) or len(config) < 2


def _same_members(stored: Value, wanted: Value) -> bool:
    if not _are_lists(stored, wanted):
        return False
    return all(each in stored for each in wanted) and all(each in wanted for each in stored)


def _propose_members(attribute: Attribute, nested: Shape, config: Value, stored: Value, respell: bool) -> Value:
    """A member takes a stored spelling only from the twin that an earlier plan must have found too."""
    kind, key = attribute.shape.kind, attribute.field.key
    in_place = {(id(a), id(b)) for a, b in zip(config, stored, strict=False)} if _are_lists(config, stored) else ()

    def member(item: Object, twin: Object | None) -> Object:
        steady = bool(key) if kind == "set" else kind != "list" or (id(item), id(twin)) in in_place
        return propose(nested, item, twin, respell=respell and steady)

    def unchanged(item: Object, twin: Object) -> bool:
        return not changed_fields(nested, twin, propose(nested, item, twin))

    return pair_members(attribute.shape, config, stored, member, unchanged, key)


def _are_lists(*values: Value) -> bool:
    return all(isinstance(each, list) for each in values)


def _may_keep(attribute: Attribute, config: Value, stored: Value) -> bool:
    """Whether the host accepts the stored value as the plan for this configuration."""
    if config is None:
        return stored is None or attribute.computed
    if stored is None or has_unknown(config):
        return False
    if (nested := attribute.nested) is None:
        return True
    wanted, held = list(members(attribute.shape, config)), list(members(attribute.shape, stored))
    if [step for step, _ in wanted] != [step for step, _ in held]:
        return False
    return attribute.shape.kind == "set" or all(
        _may_keep(each, item[name], twin[name])
        for (_, item), (_, twin) in zip(wanted, held, strict=True)
        for name, each in nested.attributes.items()
    )


def _unsettle(shape: Shape, planned: Object, config: Object | None) -> Object:
    result = dict(planned)
    for name, attribute in shape.attributes.items():
        written = (config or {}).get(name)
        if attribute.computed and not attribute.field.use_state_for_unknown and written is None:
            result[name] = UNKNOWN if attribute.is_output else UNSET
        elif attribute.nested and written is not None:
            result[name] = _unsettle_nested(attribute, attribute.nested, planned[name], written)
    return result


def _unsettle_nested(attribute: Attribute, nested: Shape, planned: Value, config: Value) -> Value:
    return pair_members(
        attribute.shape,
        planned,
        config,
        lambda item, twin: item if twin is None else _unsettle(nested, item, twin),
        lambda item, twin: not changed_fields(nested, item, propose(nested, twin, item)),
    )


def _forces(attribute: Attribute, old: Value, new: Value) -> bool:
    """Whether the model asks for a new object. What is unknown may turn out to ask for one."""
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
    return nested is not None and _forces_nested(attribute, nested, old, new)


def _forces_nested(attribute: Attribute, nested: Shape, old: Value, new: Value) -> bool:
    def forces(before: Object, after: Object) -> bool:
        return any(_forces(each, before[name], after[name]) for name, each in nested.attributes.items())

    shape, key, nothing = attribute.shape, attribute.field.key, empty(nested)
    try:
        from_wire(shape, new)
    except UnknownValueError:
        return _may_force(nested)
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


def _may_force(shape: Shape) -> bool:
    return any(
        each.field.requires_replace or each.field.requires_replace_if or (each.nested and _may_force(each.nested))
        for each in shape.attributes.values()
    )
