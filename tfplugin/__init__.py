"""A framework for Terraform providers on plugin protocol 6. Handlers import everything that they need from here."""

from tfplugin.base.durations import seconds
from tfplugin.base.errors import (
    ApiError,
    Cancelled,
    CredentialsError,
    GoneError,
    IdentityMismatchError,
    Key,
    NotFoundError,
    OperationTimeoutError,
    OutcomeUnknownError,
    Path,
    PollingError,
    ProviderError,
    RetryableError,
    ScopeMismatchError,
    ThrottlingError,
    UnknownValueError,
    as_provider_error,
    show_path,
)
from tfplugin.base.logs import log
from tfplugin.base.mode import (
    cli_flag,
    in_destroy_command,
    in_replace_command,
    private_folder,
    remove_from_state_command,
    replace_command,
    under_pulumi,
)
from tfplugin.base.secrets import mask, register_secret
from tfplugin.base.values import Dynamic, is_blank
from tfplugin.handlers.action import Action
from tfplugin.handlers.context import Context
from tfplugin.handlers.data_source import DataSource
from tfplugin.handlers.handler import Timeouts
from tfplugin.handlers.note_store import NoteStore, ProcessLocks
from tfplugin.handlers.operation import Operation
from tfplugin.handlers.planned_values import PlannedValues
from tfplugin.handlers.provider import Provider
from tfplugin.handlers.rate_limiter import RateLimiter
from tfplugin.handlers.request_attempt import BeforeSend
from tfplugin.handlers.resource import IdentitySchema, ListResult, Resource, Scope, UniqueIds
from tfplugin.handlers.rollback import UndoResult, undo_create
from tfplugin.handlers.send_once import PendingRequest, UnconfirmedRequestError
from tfplugin.handlers.state_names import state_names
from tfplugin.planning.compare import differs
from tfplugin.planning.computed_blocks import fill_computed_blocks, omitted_blocks
from tfplugin.planning.plan import Plan
from tfplugin.planning.write_only import fill_write_only, uses_write_only
from tfplugin.schema.fields import arg, block, config_validator, output
from tfplugin.schema.model import ImportableModel, Model, clone, convert, fields, known, known_part, make_unknown
from tfplugin.schema.shape import Attribute, Shape
from tfplugin.schema.validators import (
    at_most_one,
    between,
    both_or_neither,
    distinct,
    each,
    exactly_one,
    length,
    matches,
    suggest,
)

__all__ = [
    "Action",
    "ApiError",
    "Attribute",
    "BeforeSend",
    "Cancelled",
    "Context",
    "CredentialsError",
    "DataSource",
    "Dynamic",
    "GoneError",
    "IdentityMismatchError",
    "IdentitySchema",
    "ImportableModel",
    "Key",
    "ListResult",
    "Model",
    "NotFoundError",
    "NoteStore",
    "Operation",
    "OperationTimeoutError",
    "OutcomeUnknownError",
    "Path",
    "PendingRequest",
    "Plan",
    "PlannedValues",
    "PollingError",
    "ProcessLocks",
    "Provider",
    "ProviderError",
    "RateLimiter",
    "Resource",
    "RetryableError",
    "Scope",
    "ScopeMismatchError",
    "Shape",
    "ThrottlingError",
    "Timeouts",
    "UnconfirmedRequestError",
    "UndoResult",
    "UniqueIds",
    "UnknownValueError",
    "arg",
    "as_provider_error",
    "at_most_one",
    "between",
    "block",
    "both_or_neither",
    "cli_flag",
    "clone",
    "config_validator",
    "convert",
    "differs",
    "distinct",
    "each",
    "exactly_one",
    "fields",
    "fill_computed_blocks",
    "fill_write_only",
    "in_destroy_command",
    "in_replace_command",
    "is_blank",
    "known",
    "known_part",
    "length",
    "log",
    "make_unknown",
    "mask",
    "matches",
    "omitted_blocks",
    "output",
    "private_folder",
    "register_secret",
    "remove_from_state_command",
    "replace_command",
    "seconds",
    "show_path",
    "state_names",
    "suggest",
    "under_pulumi",
    "undo_create",
    "uses_write_only",
]
