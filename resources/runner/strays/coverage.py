"""Lists the machines of one region or of all regions, and reports which regions were covered."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from resources.common.compute import clouds
from resources.common.compute.clouds import ALL_REGIONS, InstanceSummary
from tfplugin import ApiError, Context, ProviderError, RetryableError

if TYPE_CHECKING:
    from tfplugin.terminal import Terminal

MAX_WORKERS = 8


class Coverage(NamedTuple):
    """The machines that were found, and where they were searched for."""

    machines: list[InstanceSummary]
    where: str
    """Such as "in aws/us-east-1"."""
    complete: bool
    """No region failed, except by denying access, as a region does that an organisation has closed."""


def list_machines(terminal: "Terminal", ctx: Context[Any], cloud: str, region: str) -> Coverage:
    """List one region, or every region if `region` is empty. Raises only if none could be read."""
    backend_type = clouds.backend_class(cloud)
    regions = [region] if region else backend_type(terminal.api, ctx).all_regions()

    def list_region(name: str) -> list[InstanceSummary] | ProviderError:
        backend = backend_type(terminal.api, region_ctx := terminal.operation("read", ctx.remaining))
        try:
            listed = list(backend.list_instances(name))
            backend.warn_about_orphans(name, {each.id for each in listed})
        except ProviderError as error:
            return error
        finally:
            ctx.diagnostics.extend(region_ctx.diagnostics)
        return listed

    with ThreadPoolExecutor(MAX_WORKERS) as pool:
        results = dict(zip(regions, pool.map(list_region, regions), strict=True))
    failures = {name: each for name, each in results.items() if isinstance(each, ProviderError)}
    if len(failures) == len(regions):
        raise failures[regions[0]]
    for name, failure in failures.items():
        ctx.warn(f"{name} is not covered: {failure.summary}", code="regions_not_covered")
    read = {name: each for name, each in results.items() if not isinstance(each, ProviderError)}
    if backend_type.is_container:
        where = "in this namespace"
    elif region:
        where = f"in {cloud}/{region}"
    else:
        where = (
            f"in every region of {cloud}" if ALL_REGIONS in read else f"in these regions of {cloud}: {', '.join(read)}"
        )
    return Coverage(
        [each for listed in read.values() for each in listed], where, all(map(_is_denial, failures.values()))
    )


def _is_denial(failure: ProviderError) -> bool:
    return isinstance(failure, ApiError) and not isinstance(failure, RetryableError) and failure.status in (401, 403)
