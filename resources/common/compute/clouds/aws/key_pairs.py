"""Manages the key pair that gives an instance its SSH key. Its name is unique, so it also locks the machine's id."""

from typing import Any

from resources.clients.aws import Service
from resources.common.compute.clouds import IdTakenError
from resources.common.compute.clouds.aws import instances
from resources.common.compute.clouds.aws.network import DENIED, filters
from resources.common.compute.machine_ids import is_generated
from tfplugin import ApiError, OutcomeUnknownError


def acquire(ec2: Service, name: str, public: str) -> None:
    """Import the public key. Raises IdTakenError if another create has the name."""
    response_lost = False

    def send() -> None:
        nonlocal response_lost
        try:
            ec2.once("import_key_pair", KeyName=name, PublicKeyMaterial=public.encode())
        except OutcomeUnknownError:
            response_lost = True
            raise

    try:
        ec2.ctx.retry(send)
    except ApiError as error:
        if error.api_code != "InvalidKeyPair.Duplicate":
            raise
        if not is_generated(name) and (not response_lost or _has_another_key(ec2, name, public)):
            raise IdTakenError(name) from None
    # The other create may be so far ahead that it has deleted its key pair again.
    if not is_generated(name) and instances.alive(instances.by_name(ec2, name)):
        ec2.call("delete_key_pair", KeyName=name)
        raise IdTakenError(name)


def exists(ec2: Service, name: str) -> bool:
    """Return whether the key pair exists. The Go provider's is left over when its instance is terminated elsewhere."""
    return bool(_describe(ec2, Filters=filters({"key-name": name})))


def names(ec2: Service) -> list[str]:
    return [each["KeyName"] for each in _describe(ec2)]


def _has_another_key(ec2: Service, name: str, public: str) -> bool:
    pairs = _describe(ec2, Filters=filters({"key-name": name}), IncludePublicKey=True)
    return any(each.get("PublicKey", public).split()[:2] != public.split()[:2] for each in pairs)


def _describe(ec2: Service, **parameters: Any) -> list[Any]:
    """Return the matching key pairs, or none if the caller may not describe them."""
    try:
        return list(ec2.call("describe_key_pairs", **parameters)["KeyPairs"])
    except ApiError as error:
        if error.api_code not in DENIED:
            raise
        return []
