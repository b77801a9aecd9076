"""Implements the image, list_images and list_official_images data sources."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

from resources.clients import Clients
from resources.clients.pcluster import Json, Pcluster
from resources.parallelcluster.arguments import IMAGE_ID, RegionalModel
from resources.parallelcluster.go_format import blanks, descending, go_time, log_stream, stack_event, strings
from resources.parallelcluster.image.model import RemoteImage
from resources.parallelcluster.logs import LogStreamsModel
from tfplugin import Context, DataSource, NotFoundError, arg, output


class Ami(TypedDict):
    amiId: str
    amiName: str
    architecture: str
    description: str
    state: str
    tags: list[dict[str, str]]


class _ImageFields(TypedDict):
    imageId: str
    imageBuildStatus: str
    region: str
    version: str
    cloudformationStackArn: str
    cloudformationStackStatus: str


class ImageSummary(_ImageFields):
    ec2AmiInfo: dict[str, str]


class ImageDetails(_ImageFields):
    imageConfiguration: str
    creationTime: str
    ec2AmiInfo: Ami
    imageBuildLogsArn: str
    imagebuilderImageStatus: str
    imagebuilderImageStatusReason: str
    cloudformationStackCreationTime: str
    cloudformationStackStatusReason: str
    cloudformationStackTags: list[dict[str, str]]


def _with_empty_strings(found: Json, form: type) -> Json:
    return blanks(found, [key for key, kind in form.__annotations__.items() if kind is str])


def _flatten_tags(found: list[Json] | None) -> list[Json] | None:
    return found and [{"Key": tag.get("key", ""), "Value": tag.get("value", "")} for tag in found]


def _flatten_details(found: Json, configuration: str | None) -> Any:
    ami = found.get("ec2AmiInfo")
    return _with_empty_strings(found, ImageDetails) | {
        "imageConfiguration": configuration or "",
        "creationTime": go_time(found.get("creationTime")),
        "cloudformationStackCreationTime": go_time(found.get("cloudformationStackCreationTime")),
        "cloudformationStackTags": _flatten_tags(found.get("cloudformationStackTags")),
        "ec2AmiInfo": ami and _with_empty_strings(ami, Ami) | {"tags": _flatten_tags(ami.get("tags"))},
    }


class ImageDataSourceModel(LogStreamsModel):
    """A custom image, with its build's log streams and stack events."""

    image_id: str = arg("The image's name in ParallelCluster.", validator=IMAGE_ID)
    image: ImageDetails = output(
        "The image, as the API's `DescribeImage` gives it. `imageConfiguration` holds the YAML."
    )
    log_streams: list[dict[str, str | None]] = output("The build's log streams; empty if there are none.")
    stack_events: list[dict[str, str]] = output("The events of the build's stack; empty once that is gone.")


class ImageDataSource(DataSource[ImageDataSourceModel, Clients]):
    def read(self, ctx: Context[ImageDataSourceModel], state: ImageDataSourceModel) -> None:
        remote = RemoteImage(Pcluster(self.api, ctx, state.region), state.image_id)
        found = remote.describe()

        def listed(operation: str, key: str) -> Iterator[Json]:
            with contextlib.suppress(NotFoundError):
                yield from remote.api.pages(operation, key, **remote.name_parameter)

        state.image = _flatten_details(found, remote.configuration(found))
        streams = state.limited(ctx, listed("list-image-log-streams", "logStreams"))
        state.log_streams = [{**log_stream(stream), "uploadSequenceToken": None} for stream in streams]
        state.stack_events = [stack_event(event) for event in listed("get-image-stack-events", "events")]


class ImageListModel(RegionalModel):
    """The custom images of a region."""

    image_status: Literal["AVAILABLE", "PENDING", "FAILED"] = arg("Which images to list.")
    images: list[ImageSummary] = output("The images, as the API's `ListImages` gives them, in descending order of id.")


class ImageListDataSource(DataSource[ImageListModel, Clients]):
    def read(self, ctx: Context[ImageListModel], state: ImageListModel) -> None:
        found = Pcluster(self.api, ctx, state.region).pages("list-images", "images", imageStatus=state.image_status)
        images = [
            _with_empty_strings(i, ImageSummary) | {"ec2AmiInfo": i.get("ec2AmiInfo") and strings(i["ec2AmiInfo"])}
            for i in found
        ]
        state.images = descending(images, "imageId")


class OfficialImageListModel(RegionalModel):
    """The official AMIs of the API's ParallelCluster version."""

    os: str | None = arg("Only this operating system, such as `alinux2023`.", default=None)
    architecture: str | None = arg("Only this architecture: `x86_64` or `arm64`.", default=None)
    official_images: list[dict[str, str]] = output(
        "The AMIs, in descending order of name. Each has `amiId`, `name`, `os`, `architecture` and `version`."
    )


class OfficialImageListDataSource(DataSource[OfficialImageListModel, Clients]):
    def read(self, ctx: Context[OfficialImageListModel], state: OfficialImageListModel) -> None:
        wanted = {"os": (state.os or "").lower(), "architecture": (state.architecture or "").lower()}
        found = Pcluster(self.api, ctx, state.region).pages("list-official-images", "images", **wanted)
        state.official_images = [strings(image) for image in descending(found, "name")]
