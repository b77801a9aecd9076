"""Writing configurations."""

import json


def quote(text):
    """The text as an HCL string, with no interpolation."""
    return _inert(json.dumps(text, ensure_ascii=False))


def literal(value):
    """A Python value as an HCL expression."""
    return quote(value) if isinstance(value, str) else _inert(json.dumps(value))


def literals(arguments):
    return {name: literal(value) for name, value in arguments.items()}


def block(header, *lines, **arguments):
    """Arguments are HCL expressions; one that is None is left out."""
    body = [*(f"{name} = {value}" for name, value in arguments.items() if value is not None), *lines]
    return "\n".join([f"{header} {{", *body, "}\n"])


def nested(path, *lines):
    """Blocks within each other: `nested("info.eks_info", ...)`."""
    first, _, rest = path.partition(".")
    return block(first, *([nested(rest, *lines)] if rest else lines))


def resource(address, *lines, **arguments):
    return block('resource "{}" "{}"'.format(*address.split(".")), *lines, **arguments)


def query(kind, filters=None, name="all", **arguments):
    """A list block. `filters` are plain values."""
    config = [block("config", **literals(filters))] if filters else []
    return block(f'list "{kind}" "{name}"', *config, provider=kind.partition("_")[0], **arguments)


def action(address, *lines, **arguments):
    return block('action "{}" "{}"'.format(*address.split(".")), block("config", *lines, **arguments))


def default_tags(tags):
    return block('provider "muster"', block("default_tags", tags=tags))


def document(address, arguments):
    """A resource from plain values, as the text of a `.tf.json` file."""
    kind, name = address.split(".")
    return literal({"resource": {kind: {name: arguments}}})


def _inert(text):
    return text.replace("${", "$${").replace("%{", "%%{")
