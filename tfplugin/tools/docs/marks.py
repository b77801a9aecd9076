"""Works out which arguments a page marks with "forces replacement" or "may force replacement"."""

import enum

from tfplugin.schema.shape import Attribute, Shape


class Mark(enum.Enum):
    NONE = ""
    MAY = "may force replacement"
    FORCES = "forces replacement"


def mark(shape: Shape, name: str, inherited: Mark = Mark.NONE) -> Mark:
    """Return the mark of an argument. `inherited` is what the block around it `passes_on`."""
    attribute = shape.attributes[shape.aliases.get(name, name)]
    if attribute.is_output or not attribute.field.settable:
        return Mark.NONE
    if (own := passes_on(attribute, inherited)) is not Mark.NONE or not (nested := attribute.nested):
        return own
    return Mark.MAY if any(mark(nested, each) is not Mark.NONE for each in nested.attributes) else Mark.NONE


def passes_on(attribute: Attribute, inherited: Mark) -> Mark:
    """Return the mark that applies to the argument as a whole, and so to each of its parts."""
    if inherited is Mark.FORCES:
        return inherited
    if attribute.field.replace_doc:
        return Mark.MAY
    return Mark.FORCES if attribute.field.requires_replace else inherited
