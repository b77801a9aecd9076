"""Surveying one region or all of them, and saying which were covered."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from resources.runner import clouds
from resources.runner.clouds import EVERYWHERE, Sighting
from tfplugin import ApiError, Context, ProviderError, RetryableError

if TYPE_CHECKING:
    from tfplugin.terminal import Terminal

AT_ONCE = 8


class Covered(NamedTuple):
    machines: list[Sighting]
    where: str
    """Such as "in aws/us-east-1"."""
    complete: bool
    """No region failed, other than by refusing the caller, as one does that an organisation has closed."""


def survey(terminal: "Terminal", ctx: Context[Any], cloud: str, region: str) -> Covered:
    """With an empty `region`, of every region. Raises only if none could be read."""
    kind = clouds.backend(cloud)
    regions = [region] if region else kind(terminal.api, ctx).every_region()

    def one(name: str) -> list[Sighting] | ProviderError:
        backend = kind(terminal.api, own := terminal.operation("read", ctx.remaining))
        try:
            listed = list(backend.survey(name))
            backend.warn_of_leftovers(name, {each.id for each in listed})
        except ProviderError as problem:
            return problem
        finally:
            ctx.diagnostics.extend(own.diagnostics)
        return listed

    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = dict(zip(regions, pool.map(one, regions), strict=True))
    failures = {name: each for name, each in results.items() if isinstance(each, ProviderError)}
    if len(failures) == len(regions):
        raise failures[regions[0]]
    for name, failure in failures.items():
        ctx.warn(f"{name} is not covered: {failure.summary}")
    read = {name: each for name, each in results.items() if not isinstance(each, ProviderError)}
    if kind.container:
        where = "in this namespace"
    elif region:
        where = f"in {cloud}/{region}"
    else:
        where = (
            f"in every region of {cloud}" if EVERYWHERE in read else f"in these regions of {cloud}: {', '.join(read)}"
        )
    return Covered(
        [each for listed in read.values() for each in listed], where, all(map(_is_denial, failures.values()))
    )


def _is_denial(failure: ProviderError) -> bool:
    return isinstance(failure, ApiError) and not isinstance(failure, RetryableError) and failure.status in (401, 403)
