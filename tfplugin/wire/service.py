"""The Provider service: protobuf to plain values and back. A failure is always a diagnostic."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfplugin.base import codec, secrets
from tfplugin.base.errors import Diagnostic, Key, Path
from tfplugin.base.logs import log
from tfplugin.base.values import Object, whole_text
from tfplugin.calls import state
from tfplugin.calls.call import Answer
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.session import Session
from tfplugin.handlers.context import Link
from tfplugin.handlers.kinds import handler_shape
from tfplugin.planning.validate import validate
from tfplugin.schema.nested import hide_sensitive, with_blocks
from tfplugin.schema.shape import Shape, shape_of
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.schema import provider_schema

CAPABILITIES = pb.ServerCapabilities(
    plan_destroy=True, get_provider_schema_optional=True, move_resource_state=True, generate_resource_config=True
)
REQUESTS = {
    name: getattr(pb, name).Request.FromString for name in pb.DESCRIPTOR.services_by_name["Provider"].methods_by_name
}
"""Each method, and what parses its request."""

Found = Sequence[Diagnostic]


class Service:
    """One call. Each method fills in its response, and returns the diagnostics."""

    def __init__(self, session: Session, link: Link) -> None:
        self._session, self._provider, self._link = session, session.provider, link

    def answer(self, method: str, request: Any) -> Any:
        response = getattr(pb, method).Response()
        found, failure = guard(lambda: getattr(self, method)(request, response))
        if failure or found:
            response.diagnostics.extend(_diagnostics([diagnose(failure)] if failure else found or ()))
        return response

    def GetMetadata(self, request: pb.GetMetadata.Request, response: pb.GetMetadata.Response) -> Found:
        response.server_capabilities.CopyFrom(CAPABILITIES)
        for name in self._provider.resources:
            response.resources.add(type_name=name)
        for name in self._provider.data_sources:
            response.data_sources.add(type_name=name)
        return []

    def GetProviderSchema(
        self, request: pb.GetProviderSchema.Request, response: pb.GetProviderSchema.Response
    ) -> Found:
        response.server_capabilities.CopyFrom(CAPABILITIES)
        response.MergeFromString(provider_schema(self._provider))
        return []

    def GetResourceIdentitySchemas(self, request: object, response: object) -> Found:
        return []

    def ValidateProviderConfig(self, request: pb.ValidateProviderConfig.Request, response: object) -> Found:
        return _validate(shape_of(self._provider.config), request.config)

    def ValidateResourceConfig(self, request: pb.ValidateResourceConfig.Request, response: object) -> Found:
        return _validate(handler_shape(self._session.resource_type(request.type_name)), request.config)

    def ValidateDataResourceConfig(self, request: pb.ValidateDataResourceConfig.Request, response: object) -> Found:
        return _validate(handler_shape(self._session.lookup_type(request.type_name)), request.config)

    def ConfigureProvider(self, request: pb.ConfigureProvider.Request, response: object) -> Found:
        self._session.configure(_config(shape_of(self._provider.config), request.config))
        return []

    def StopProvider(self, request: object, response: object) -> Found:
        self._session.stop()
        return []

    def UpgradeResourceState(
        self, request: pb.UpgradeResourceState.Request, response: pb.UpgradeResourceState.Response
    ) -> Found:
        opened = self._session.upgrade(request.type_name, request.raw_state.json, request.version)
        _encode(handler_shape(self._session.resource_type(request.type_name)), opened, response.upgraded_state)
        return []

    def MoveResourceState(
        self, request: pb.MoveResourceState.Request, response: pb.MoveResourceState.Response
    ) -> Found:
        handler = self._session.resource_type(request.target_type_name)
        moved = state.move(handler, request.source_state.json, request.source_type_name, request.source_schema_version)
        _encode(handler_shape(handler), moved, response.target_state)
        return []

    def ImportResourceState(
        self, request: pb.ImportResourceState.Request, response: pb.ImportResourceState.Response
    ) -> Found:
        with self._session.resource(request.type_name, self._link) as call:
            answer = call.locate(request.id)
        if answer.state is not None:
            imported = response.imported_resources.add(type_name=request.type_name, private=answer.private)
            _encode(call.shape, answer.state, imported.state)
        return answer.diagnostics

    def GenerateResourceConfig(
        self, request: pb.GenerateResourceConfig.Request, response: pb.GenerateResourceConfig.Response
    ) -> Found:
        shape = handler_shape(self._session.resource_type(request.type_name))
        _encode(shape, state.as_configuration(shape, _config(shape, request.state)), response.config)
        return []

    def ReadResource(self, request: pb.ReadResource.Request, response: pb.ReadResource.Response) -> Found:
        with self._session.resource(request.type_name, self._link) as call:
            prior = _decode(call.shape, request.current_state)
            answer = Answer() if prior is None else call.read(prior, request.private)
        _encode(call.shape, answer.state, response.new_state)
        response.private = answer.private
        return answer.diagnostics

    def ReadDataSource(self, request: pb.ReadDataSource.Request, response: pb.ReadDataSource.Response) -> Found:
        shape = handler_shape(self._session.lookup_type(request.type_name))
        answer = self._session.look_up(request.type_name, _config(shape, request.config), self._link)
        _encode(shape, answer.state, response.state)
        return answer.diagnostics

    def PlanResourceChange(
        self, request: pb.PlanResourceChange.Request, response: pb.PlanResourceChange.Response
    ) -> Found:
        with self._session.resource(request.type_name, self._link) as call:
            prior, config = _decode(call.shape, request.prior_state), _decode(call.shape, request.config)
            answer = Answer() if prior is None and config is None else call.plan(prior, config, request.prior_private)
        _encode(call.shape, None if config is None else answer.state, response.planned_state)
        response.requires_replace.extend(_path((name,)) for name in answer.replace)
        response.planned_private = answer.private
        return answer.diagnostics

    def ApplyResourceChange(
        self, request: pb.ApplyResourceChange.Request, response: pb.ApplyResourceChange.Response
    ) -> Found:
        with self._session.resource(request.type_name, self._link) as call:
            values = (
                _decode(call.shape, each) for each in (request.prior_state, request.planned_state, request.config)
            )
            prior, planned, config = values
            answer = call.apply(prior, planned, config, request.planned_private)
        _encode(call.shape, answer.state, response.new_state)
        response.private = answer.private
        return answer.diagnostics


def _validate(shape: Shape, message: pb.DynamicValue) -> Found:
    return validate(shape, _config(shape, message))


def _config(shape: Shape, message: pb.DynamicValue) -> Object:
    return _decode(shape, message) or with_blocks(shape, {})


def _decode(shape: Shape, message: pb.DynamicValue) -> Object | None:
    if message.json:
        value = codec.from_json(shape.cty, codec.parse_json(message.json))
    else:
        value = codec.from_msgpack(shape.cty, message.msgpack or b"\xc0")
    if value is None:
        return None
    if not isinstance(value, dict):  # unknown as a whole
        value = dict.fromkeys(shape.attributes, value)
    hide_sensitive(shape, value)
    return with_blocks(shape, value)


def _encode(shape: Shape, value: Object | None, message: pb.DynamicValue) -> None:
    hide_sensitive(shape, value)
    message.msgpack = codec.to_msgpack(shape.cty, value)


def _path(path: Path) -> pb.AttributePath:
    message = pb.AttributePath()
    for step in path:
        if isinstance(step, Key):
            message.steps.add(element_key_string=step)
        elif isinstance(step, str):
            message.steps.add(attribute_name=step)
        else:
            message.steps.add(element_key_int=step)
    return message


def _diagnostics(found: Found) -> Iterable[pb.Diagnostic]:
    for each in found:
        if each.error:  # a program that runs the CLI may show only summaries, and the log
            log.error("%s\n%s", each.summary, each.detail)
        yield pb.Diagnostic(
            severity=pb.Diagnostic.ERROR if each.error else pb.Diagnostic.WARNING,
            summary=whole_text(secrets.mask(each.summary)),
            detail=whole_text(secrets.mask(each.detail)),
            attribute=_path(each.path) if each.path else None,
        )
