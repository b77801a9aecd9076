"""The base class of a data source."""

from abc import abstractmethod

from tfplugin.handlers.context import Context
from tfplugin.handlers.handler import A, Handler
from tfplugin.schema.model import M


class DataSource(Handler[M, A]):
    @abstractmethod
    def read(self, ctx: Context[M], state: M) -> None:
        """Fill in `state`, which starts as the configuration, or raise NotFoundError. Called for ReadDataSource."""
