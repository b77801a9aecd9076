"""The protocol's Provider service, one method for each unary RPC. A failure is a diagnostic, never a gRPC error."""

from typing import Any

from tfplugin.base.logs import log
from tfplugin.base.values import Object
from tfplugin.calls import state
from tfplugin.calls.call import Response
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.session import Session
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.handler import handler_shape
from tfplugin.planning.validate import validate
from tfplugin.schema.shape import Shape, shape_of
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.schema import identity_schemas, provider_schema
from tfplugin.wire.values import (
    Diagnostics,
    decode,
    decode_config,
    encode,
    encode_diagnostics,
    encode_identity,
    encode_path,
)

CAPABILITIES = pb.ServerCapabilities(
    plan_destroy=True, get_provider_schema_optional=True, move_resource_state=True, generate_resource_config=True
)
_METHODS = pb.DESCRIPTOR.services_by_name["Provider"].methods_by_name
REQUESTS = {name: getattr(pb, name).Request.FromString for name in _METHODS}
"""The parser of each RPC's request."""
STREAMS = ("ListResource", "InvokeAction")
"""The RPCs that respond with a stream. They are in streams.py."""


class Service:
    """Serves one RPC. Each method fills in its response, and returns the diagnostics."""

    def __init__(self, session: Session, connection: Connection) -> None:
        self._session, self._provider, self._connection = session, session.provider, connection

    def handle(self, method: str, request: Any) -> Any:
        response = getattr(pb, method).Response()
        found, failure = guard(lambda: getattr(self, method)(request, response))
        if failure or found:
            response.diagnostics.extend(encode_diagnostics([diagnose(failure)] if failure else found or ()))
        return response

    def GetMetadata(self, request: pb.GetMetadata.Request, response: pb.GetMetadata.Response) -> Diagnostics:
        response.server_capabilities.CopyFrom(CAPABILITIES)
        for name in self._provider.resources:
            response.resources.add(type_name=name)
        for name in self._provider.data_sources:
            response.data_sources.add(type_name=name)
        for name in sorted(
            pb.GetProviderSchema.Response.FromString(provider_schema(self._provider)).list_resource_schemas
        ):
            response.list_resources.add(type_name=name)
        for name in self._provider.actions:
            response.actions.add(type_name=name)
        return []

    def GetProviderSchema(
        self, request: pb.GetProviderSchema.Request, response: pb.GetProviderSchema.Response
    ) -> Diagnostics:
        response.server_capabilities.CopyFrom(CAPABILITIES)
        response.MergeFromString(provider_schema(self._provider))
        return []

    def GetResourceIdentitySchemas(
        self, request: object, response: pb.GetResourceIdentitySchemas.Response
    ) -> Diagnostics:
        response.MergeFromString(identity_schemas(self._provider))
        return []

    def ValidateProviderConfig(self, request: pb.ValidateProviderConfig.Request, response: object) -> Diagnostics:
        return _validate(shape_of(self._provider.config), request.config)

    def ValidateResourceConfig(self, request: pb.ValidateResourceConfig.Request, response: object) -> Diagnostics:
        config = decode_config(handler_shape(self._session.resource_type(request.type_name)), request.config)
        allowed = request.client_capabilities.write_only_attributes_allowed
        return self._session.validate(request.type_name, config, supports_write_only=allowed)

    def ValidateDataResourceConfig(
        self, request: pb.ValidateDataResourceConfig.Request, response: object
    ) -> Diagnostics:
        return _validate(handler_shape(self._session.data_source_type(request.type_name)), request.config)

    def ConfigureProvider(self, request: pb.ConfigureProvider.Request, response: object) -> Diagnostics:
        self._session.configure(decode_config(shape_of(self._provider.config), request.config))
        return []

    def StopProvider(self, request: object, response: object) -> Diagnostics:
        self._session.stop()
        return []

    def UpgradeResourceState(
        self, request: pb.UpgradeResourceState.Request, response: pb.UpgradeResourceState.Response
    ) -> Diagnostics:
        upgraded = self._session.upgrade(request.type_name, request.raw_state.json, request.version)
        encode(handler_shape(self._session.resource_type(request.type_name)), upgraded, response.upgraded_state)
        return []

    def UpgradeResourceIdentity(
        self, request: pb.UpgradeResourceIdentity.Request, response: pb.UpgradeResourceIdentity.Response
    ) -> Diagnostics:
        if (handler := self._session.resource_type(request.type_name)).identity:
            upgraded = state.upgrade_identity(handler.identity.shape, request.raw_identity.json)
            encode_identity(handler, upgraded, response.upgraded_identity)
        return []

    def MoveResourceState(
        self, request: pb.MoveResourceState.Request, response: pb.MoveResourceState.Response
    ) -> Diagnostics:
        handler = self._session.resource_type(request.target_type_name)
        moved = state.move(handler, request.source_state.json, request.source_type_name, request.source_schema_version)
        encode(handler_shape(handler), moved, response.target_state)
        _identify(handler, moved, response.target_identity)
        return []

    def ImportResourceState(
        self, request: pb.ImportResourceState.Request, response: pb.ImportResourceState.Response
    ) -> Diagnostics:
        with self._session.resource(request.type_name, self._connection) as call:
            named_by = call.handler.identity if request.HasField("identity") else None
            identity = decode(named_by.shape, request.identity.identity_data) if named_by else None
            result = call.import_state(identity or request.id)
        if result.state is not None:
            imported = response.imported_resources.add(type_name=request.type_name, private=result.private)
            encode(call.shape, result.state, imported.state)
            encode_identity(call.handler, identity, imported.identity)  # the read that follows completes it
        return result.diagnostics

    def GenerateResourceConfig(
        self, request: pb.GenerateResourceConfig.Request, response: pb.GenerateResourceConfig.Response
    ) -> Diagnostics:
        shape = handler_shape(handler := self._session.resource_type(request.type_name))
        encode(shape, state.as_configuration(handler, decode_config(shape, request.state)), response.config)
        return []

    def ReadResource(self, request: pb.ReadResource.Request, response: pb.ReadResource.Response) -> Diagnostics:
        with self._session.resource(request.type_name, self._connection) as call:
            prior = decode(call.shape, request.current_state)
            result = Response() if prior is None else call.read(prior, request.private)
        encode(call.shape, result.state, response.new_state)
        _identify(type(call.handler), result.state, response.new_identity)
        response.private = result.private
        return result.diagnostics

    def ReadDataSource(self, request: pb.ReadDataSource.Request, response: pb.ReadDataSource.Response) -> Diagnostics:
        shape = handler_shape(self._session.data_source_type(request.type_name))
        result = self._session.read_data_source(
            request.type_name, decode_config(shape, request.config), self._connection
        )
        encode(shape, result.state, response.state)
        return result.diagnostics

    def PlanResourceChange(
        self, request: pb.PlanResourceChange.Request, response: pb.PlanResourceChange.Response
    ) -> Diagnostics:
        with self._session.resource(request.type_name, self._connection) as call:
            prior, config = decode(call.shape, request.prior_state), decode(call.shape, request.config)
            result = Response() if prior is None and config is None else call.plan(prior, config, request.prior_private)
        encode(call.shape, None if config is None else result.state, response.planned_state)
        response.requires_replace.extend(encode_path((name,)) for name in result.requires_replace)
        response.planned_private = result.private
        return result.diagnostics

    def ApplyResourceChange(
        self, request: pb.ApplyResourceChange.Request, response: pb.ApplyResourceChange.Response
    ) -> Diagnostics:
        with self._session.resource(request.type_name, self._connection) as call:
            values = (decode(call.shape, each) for each in (request.prior_state, request.planned_state, request.config))
            prior, planned, config = values
            result = call.apply(prior, planned, config, request.planned_private)
        encode(call.shape, result.state, response.new_state)
        _identify(type(call.handler), result.state, response.new_identity)
        response.private = result.private
        return result.diagnostics

    def ValidateListResourceConfig(
        self, request: pb.ValidateListResourceConfig.Request, response: object
    ) -> Diagnostics:
        return _validate(self._session.list_config(request.type_name), request.config)

    def ValidateActionConfig(self, request: pb.ValidateActionConfig.Request, response: object) -> Diagnostics:
        return _validate(handler_shape(self._session.action_type(request.action_type)), request.config)

    def PlanAction(self, request: pb.PlanAction.Request, response: object) -> Diagnostics:
        with self._session.action(request.action_type, self._connection) as call:
            return call.plan(decode_config(call.shape, request.config)).diagnostics


def _validate(shape: Shape, message: pb.DynamicValue) -> Diagnostics:
    return validate(shape, decode_config(shape, message))


def _identify(handler: Any, stored: Object | None, message: pb.ResourceIdentityData) -> None:
    """Add the resource identity to a response. A failure is only logged, so that the state still reaches the CLI."""
    identity, failure = guard(lambda: state.identity_of(handler, stored))
    if failure:
        log.debug("no identity", exc_info=failure)
    encode_identity(handler, identity, message)
