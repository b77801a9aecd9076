"""Limits the log streams that a data source lists. Each node that ever ran leaves several."""

import itertools
from collections.abc import Iterator

from resources.clients.pcluster import Json
from resources.parallelcluster.arguments import RegionalModel
from tfplugin import Operation, arg, between

WARN_ABOVE = 500


class LogStreamsModel(RegionalModel):
    max_log_streams: int | None = arg(
        "List no more log streams than this; 0 lists none. Default: all, at one call for each 50.",
        default=None,
        validator=between(0, 2**31 - 1),
    )

    def limited(self, ctx: Operation, streams: Iterator[Json]) -> list[Json]:
        found = list(itertools.islice(streams, self.max_log_streams))
        if self.max_log_streams is None and len(found) > WARN_ABOVE:
            ctx.warn(
                f"This data source lists {len(found):,} log streams, which slows each plan and enlarges the state.",
                "Set max_log_streams. Use 0 if you need none of them.",
                code="many_log_streams",
                at="max_log_streams",
            )
        return found
