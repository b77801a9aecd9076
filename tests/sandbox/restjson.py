"""The base of a stateful fake of an AWS REST-JSON service, held to botocore's model in both directions."""

import collections
import copy
import datetime
import json
import re
import threading
import time
import urllib.parse

from botocore import xform_name
from botocore.validate import ParamValidator

from tests.sandbox import aws, routes, web
from tests.sandbox.aws import ACCOUNT
from tests.sandbox.ledger import Ledger, aws_right
from tests.sandbox.loopback import REGION

ANY_CASE = {"RetryAction"}
"""Choices that a service answers in another letter case than its model has."""

Call = collections.namedtuple("Call", "operation parameters region")


class Refusal(Exception):
    """An error answer of the service."""

    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


class RestJson:
    """A subclass has a method for each operation, named as botocore's client names it.

    It takes the request's parameters as keywords, and returns the answer or raises Refusal. One
    runs at a time, with `self.region` and `self.account` set to the caller's. moto plays STS.
    """

    service = ""
    invalid = "ValidationException"
    """The error code for a request that breaks the model."""
    throttled = ("TooManyRequestsException", "Too Many Requests", 429)
    broken = ("InternalServerException", "Internal error", 500)

    def __init__(self, sandbox):
        self.model = routes.model_of(self.service)
        self.lock = threading.RLock()
        self.moto, self._ledger = sandbox.get(aws.Moto), sandbox.get(Ledger)
        self.region, self.account = REGION, ACCOUNT
        self.calls = []
        self.page_size = 100
        self.rate = None
        """Calls a second beyond which the service throttles."""
        self._recent, self._faults, self._clients = collections.deque(), {}, {}
        self.url = sandbox.enter_context(web.Server(self.handle)).url
        self.env = self.moto.env | {f"AWS_ENDPOINT_URL_{self.model.service_id.upper().replace(' ', '_')}": self.url}

    def client(self, region=REGION):
        if region not in self._clients:
            self._clients[region] = aws.client(self.service, self.url, region)
        return self._clients[region]

    def sent(self, operation, since=0):
        """The parameters of each call of an operation, from `calls[since]` on."""
        return [call.parameters for call in self.calls[since:] if call.operation == operation]

    def fail(self, operation, *faults):
        """Spoil the operation's next calls, one for each fault; with no fault, stop doing so.

        A fault is "throttle", "error" (a 500 with no effect), "lost" (the call takes effect, and no
        answer comes), a Refusal, or None to let one call pass.
        """
        with self.lock:
            self._faults[operation] = list(faults)

    def page(self, key, items, nextToken=None, maxResults=None):
        """One page of an answer."""
        start = int(nextToken or 0)
        end = start + min(maxResults or self.page_size, self.page_size)
        return {key: items[start:end]} | ({"nextToken": str(end)} if end < len(items) else {})

    def arn(self, resource):
        return f"arn:aws:{self.service}:{self.region}:{self.account}:{resource}"

    def handle(self, request):
        try:
            operation, parameters = self.parse(request)
            with self.lock:
                return self._answer(operation, parameters, request)
        except Refusal as refusal:
            return web.reply(refusal.status, {"message": refusal.message}, **{"x-amzn-ErrorType": refusal.code})

    def _answer(self, operation, parameters, request):
        name = xform_name(operation.name)
        scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", request.headers.get("Authorization") or "")
        if not scope:
            raise Refusal("MissingAuthenticationTokenException", "Missing Authentication Token", 403)
        self.account, self.region = self.moto.accounts.get(scope[1], ACCOUNT), scope[2]
        self.calls.append(Call(name, copy.deepcopy(parameters), self.region))
        self._ledger.note(aws_right(request))
        fault = self._faults[name].pop(0) if self._faults.get(name) else None
        if isinstance(fault, Refusal):
            raise fault
        if fault == "throttle" or self._too_fast():
            raise Refusal(*self.throttled)
        if fault == "error":
            raise Refusal(*self.broken)
        if flaws := _flaws(operation.input_shape, parameters):
            raise Refusal(self.invalid, flaws)
        if not hasattr(self, name):
            raise Refusal("UnknownOperationException", f"The sandbox has no {operation.name}.", 404)
        answer = getattr(self, name)(**parameters) or {}
        flaws = _flaws(operation.output_shape, answer)
        assert not flaws, f"the answer to {operation.name} breaks the model: {flaws}"
        body = json.dumps(answer, default=datetime.datetime.isoformat).encode()
        return None if fault == "lost" else web.Response(200, body, {"Content-Type": "application/json"})

    def _too_fast(self):
        now = time.monotonic()
        while self._recent and self._recent[0] < now - 1:
            self._recent.popleft()
        if self.rate is not None and len(self._recent) >= self.rate:
            return True
        self._recent.append(now)
        return False

    def parse(self, request):
        if not (route := routes.find(self.service, request)):
            raise Refusal("UnknownOperationException", f"No operation is at {request.method} {request.path}.", 404)
        (operation, found), parameters = route, request.json
        for name, member in operation.input_shape.members.items():
            place, key = member.serialization.get("location"), member.serialization.get("name", name)
            if place == "uri":
                parameters[name] = urllib.parse.unquote(found[key])
            elif place == "querystring" and key in request.query:
                parameters[name] = _from_query(member, request.query[key])
        return operation, parameters


def _from_query(shape, values):
    if shape.type_name == "list":
        return [_from_query(shape.member, [value]) for value in values]
    convert = {"integer": int, "boolean": "true".__eq__, "timestamp": datetime.datetime.fromisoformat}
    return convert.get(shape.type_name, str)(values[0])


def _flaws(shape, value):
    if shape is None:
        return "it has a body" if value else ""
    report = ParamValidator().validate(value, shape).generate_report()
    return report or "; ".join(_beyond_limits(shape, value, shape.name))


def _beyond_limits(shape, value, path):
    """What botocore leaves to the server: choices, upper limits, and the patterns that Python can read."""
    limits = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if "max" in limits and size > limits["max"]:
        yield f"{path} is over the limit of {limits['max']}"
    if shape.type_name == "structure":
        for name, item in value.items():
            yield from _beyond_limits(shape.members[name], item, f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from _beyond_limits(shape.member, item, f"{path}[]")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from _beyond_limits(shape.key, key, f"a key of {path}")
            yield from _beyond_limits(shape.value, item, f"{path}.{key}")
    elif shape.type_name == "string":
        if shape.enum and (value.upper() if shape.name in ANY_CASE else value) not in shape.enum:
            yield f"{path} is not one of {shape.enum}"
        if not _fits(limits.get("pattern", ""), value):
            yield f"{path} does not match {limits['pattern']}"


def _fits(pattern, text):
    try:
        return not pattern or re.fullmatch(pattern, text, re.DOTALL)
    except re.error:
        return True
