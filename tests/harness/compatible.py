"""Whether a schema accepts every configuration and state of a reference schema."""


def gaps(reference, ours, *, skip=(), rename=("", "")):
    """Both are one provider's entry of `providers schema -json`. With `rename`, provider blocks may differ."""
    found = []
    if "provider" in reference and not rename[0]:
        found += _block("provider", reference["provider"]["block"], ours["provider"]["block"])
    for kind in ("resource_schemas", "data_source_schemas", "list_resource_schemas", "action_schemas"):
        for name, schema in reference.get(kind, {}).items():
            new_name = rename[1] + name.removeprefix(rename[0])
            if name in skip:
                continue
            if new_name in ours.get(kind, {}):
                found += _block(new_name, schema["block"], ours[kind][new_name]["block"])
            else:
                found.append(f"{new_name}: missing from {kind}")
    for name, old in reference.get("resource_identity_schemas", {}).items():
        new_name = rename[1] + name.removeprefix(rename[0])
        new = ours.get("resource_identity_schemas", {}).get(new_name, {})
        found += _block(f"{new_name}'s identity", _as_block(old), _as_block(new))
    return sorted(found)


def _as_block(identity):
    held = identity.get("attributes", {})
    return {
        "attributes": {name: {key.removesuffix("_for_import"): it for key, it in held[name].items()} for name in held}
    }


def _block(path, want, have):
    wanted, held = want.get("attributes", {}), have.get("attributes", {})
    for name, old in wanted.items():
        yield from _attribute(f"{path}.{name}", old, held.get(name))
    yield from (f"{path}.{name}: newly required" for name in held.keys() - wanted.keys() if held[name].get("required"))
    for name, old in want.get("block_types", {}).items():
        new = have.get("block_types", {}).get(name)
        if new is None or new["nesting_mode"] != old["nesting_mode"]:
            yield f"{path}.{name}: no {old['nesting_mode']} block"
            continue
        narrower = new.get("max_items", 1e9) < old.get("max_items", 1e9)
        if narrower or new.get("min_items", 0) > old.get("min_items", 0):
            yield f"{path}.{name}: takes fewer counts of blocks"
        yield from _block(f"{path}.{name}", old["block"], new["block"])


def _attribute(path, old, new):
    if new is None:
        yield f"{path}: missing"
    elif new.get("type") != old.get("type"):
        yield f"{path}: type {new.get('type')}, expected {old.get('type')}"
    elif old.get("required") and not (new.get("required") or new.get("optional")):
        yield f"{path}: cannot be set"
    else:
        yield from (f"{path}: not {f}" for f in ("optional", "computed", "sensitive") if old.get(f) and not new.get(f))
        if "nested_type" in old:
            if old["nested_type"]["nesting_mode"] != new["nested_type"]["nesting_mode"]:
                yield f"{path}: another nesting"
            yield from _block(path, old["nested_type"], new["nested_type"])
