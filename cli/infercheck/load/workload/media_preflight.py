"""Reads a workload's images and recordings before the run, and tries the images on the server."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from infercheck.discovery.resolve import Resolved
from infercheck.errors import InputError
from infercheck.load.scenario.model import Part
from infercheck.load.workload.images import ImageSource
from infercheck.load.workload.recordings import RecordingSource
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import RequestSpec

_REFUSALS = (400, 413, 415, 422, 501)


def media_warnings(
    parts: Sequence[Part], found: Resolved, call: Callable[[Request], Reply], run_id: str
) -> Iterator[tuple[str, str]]:
    """Yields each warning with its remedy. Raises InputError if no request of the workload could succeed."""
    workloads = [part.workload for part in parts]
    if found.protocol.task is Task.TRANSCRIBE:
        for audio in {repr(each.audio): each.audio for each in workloads}.values():
            if unmeasured := RecordingSource(audio, run_id).files_of_unknown_length:
                message = (
                    f"{unmeasured:,} of the recordings do not state their length, so audio_seconds_per_s omits them."
                )
                yield message, "Convert them to WAV, FLAC, MP3, Ogg or M4A."
    if found.protocol.takes_images:
        for images in {
            repr(each.images): each.images for each in workloads if each.images and not each.is_batch
        }.values():
            yield from _try_images(ImageSource(images, f"{run_id} preflight"), found, call)


def _try_images(source: ImageSource, found: Resolved, call: Callable[[Request], Reply]) -> Iterator[tuple[str, str]]:
    spec = RequestSpec("Describe the image.", 1)
    with_images = call(found.protocol.build(found.model, replace(spec, images=source.images(0, 0))))
    without = call(found.protocol.build(found.model, spec))
    if without.ok and with_images.status in _REFUSALS:
        hint = "Choose a model with vision, or lower workload.images.count or workload.images.size."
        raise InputError(
            f"the server refuses the workload's images ({with_images.status}: {with_images.message})", hint
        )
    if with_images.ok and with_images.prompt_tokens and with_images.prompt_tokens == without.prompt_tokens:
        message = "The images add nothing to the server's count of prompt tokens, so it may be ignoring them."
        yield message, "Run `infercheck probe URL --only media` to see whether the model sees them."
