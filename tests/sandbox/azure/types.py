"""Checks Resource Manager bodies against the Azure SDK's types, whose keys are the wire names."""

import enum
import functools
import importlib
import typing

from tests.sandbox.fakecloud import Refusal

TYPES = {
    "virtualMachines": ("compute", "VirtualMachine"),
    "extensions": ("compute", "VirtualMachineExtension"),
    "networkSecurityGroups": ("network", "NetworkSecurityGroup"),
    "virtualNetworks": ("network", "VirtualNetwork"),
    "publicIPAddresses": ("network", "PublicIPAddress"),
    "networkInterfaces": ("network", "NetworkInterface"),
}


@functools.cache
def _names(package):
    models, types = (importlib.import_module(f"azure.mgmt.{package}.{each}") for each in ("models", "types"))
    return vars(models) | vars(types)


@functools.cache
def _fields(package, kind):
    return typing.get_type_hints(kind, localns=_names(package), include_extras=True)


def check_body(kind, body):
    if kind == "resourceGroups":  # its package has model classes only
        from azure.mgmt.resource.resources.models import ResourceGroup

        known = ResourceGroup(location=body.get("location"), tags=body.get("tags")).as_dict()
        _require(body == known and "location" in body, kind, "is not a resource group")
    else:
        package, name = TYPES[kind]
        _check(package, body, _names(package)[name], kind)


def _check(package, value, kind, where):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, typing.Required):  # of an open enum, take the known values
        _check(package, value, [each for each in arguments if each is not type(None)][-1], where)
    elif origin is list:
        _require(isinstance(value, list), where, "is not a list")
        for index, item in enumerate(value):
            _check(package, item, arguments[0], f"{where}[{index}]")
    elif origin is dict:
        _require(isinstance(value, dict), where, "is not a map")
        for key, item in value.items():
            _check(package, item, arguments[1], f"{where}.{key}")
    elif hasattr(kind, "__required_keys__"):
        # Not __required_keys__: the SDK's subclasses leave out `total=False`.
        required = {key for key, each in _fields(package, kind).items() if typing.get_origin(each) is typing.Required}
        _require(isinstance(value, dict) and required <= set(value), where, f"is no object with {sorted(required)}")
        for key, item in value.items():
            _require(key in _fields(package, kind), f"{where}.{key}", f"is no member of {kind.__name__}")
            _check(package, item, _fields(package, kind)[key], f"{where}.{key}")
    elif getattr(kind, "__name__", "") == "VirtualMachineSizeTypes":  # a list that Azure no longer keeps up
        _check(package, value, str, where)
    elif isinstance(kind, enum.EnumMeta):
        _require(value in [each.value for each in kind], where, f"is no {kind.__name__}")
    elif kind is not typing.Any:
        _require(type(value) is kind or (kind is float and type(value) is int), where, f"is no {kind.__name__}")


def _require(holds, where, otherwise):
    if not holds:
        raise Refusal(400, "InvalidRequestContent", f"The request content was invalid: {where} {otherwise}.")
