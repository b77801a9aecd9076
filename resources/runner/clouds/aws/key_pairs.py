"""The key pair that carries the SSH key to an instance. EC2 allows one of each name, so it also locks the id."""

from typing import Any

from resources.clients.aws import Service
from resources.runner.clouds import Taken
from resources.runner.clouds.aws import instances
from resources.runner.clouds.aws.network import DENIED, filters
from resources.runner.identity import is_generated
from tfplugin import ApiError, OutcomeUnknownError


def acquire(ec2: Service, name: str, public: str) -> None:
    """Import the key. Raises Taken if another create has the name."""
    answer_lost = False

    def send() -> None:
        nonlocal answer_lost
        try:
            ec2.once("import_key_pair", KeyName=name, PublicKeyMaterial=public.encode())
        except OutcomeUnknownError:
            answer_lost = True
            raise

    try:
        ec2.ctx.retry(send)
    except ApiError as error:
        if error.api_code != "InvalidKeyPair.Duplicate":
            raise
        if not is_generated(name) and (not answer_lost or _holds_another_key(ec2, name, public)):
            raise Taken(name) from None
    # The other create may be so far ahead that it has deleted its key pair again.
    if not is_generated(name) and instances.alive(instances.by_name(ec2, name)):
        ec2.call("delete_key_pair", KeyName=name)
        raise Taken(name)


def exists(ec2: Service, name: str) -> bool:
    """The Go provider's stays when its instance is terminated from outside."""
    return bool(_described(ec2, Filters=filters({"key-name": name})))


def names(ec2: Service) -> list[str]:
    return [each["KeyName"] for each in _described(ec2)]


def _holds_another_key(ec2: Service, name: str, public: str) -> bool:
    held = _described(ec2, Filters=filters({"key-name": name}), IncludePublicKey=True)
    return any(each.get("PublicKey", public).split()[:2] != public.split()[:2] for each in held)


def _described(ec2: Service, **parameters: Any) -> list[Any]:
    """Empty if the caller may not look."""
    try:
        return list(ec2.call("describe_key_pairs", **parameters)["KeyPairs"])
    except ApiError as error:
        if error.api_code not in DENIED:
            raise
        return []
