"""Waits until an eventually consistent service shows a write that it has accepted."""

from collections.abc import Callable

from resources.common.aws.mapping import Json
from tfplugin import Cancelled, NotFoundError, Operation, ProviderError, log

SHOWN_SECONDS = 30


def wait_for_write(ctx: Operation, find: Callable[[], Json], shows: Callable[[Json | None], bool]) -> None:
    """Poll `find` until `shows` accepts its result, which is None if it raises NotFoundError.

    This is for a write whose response is its whole outcome, so the wait never fails: it only keeps the next
    data source or plan from reading the old values.
    """

    def poll() -> bool | None:
        try:
            return shows(find()) or None
        except NotFoundError:
            return shows(None) or None

    try:
        ctx.wait_until("the service to show the change", poll, seconds=SHOWN_SECONDS)
    except (ProviderError, Cancelled) as error:
        log.info("stopped waiting for the service to show the change: %r", error)


def wait_until_created(ctx: Operation, find: Callable[[], Json]) -> None:
    wait_for_write(ctx, find, lambda found: found is not None)


def wait_until_deleted(ctx: Operation, find: Callable[[], Json]) -> None:
    wait_for_write(ctx, find, lambda found: found is None)
