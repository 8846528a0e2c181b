"""How the server answers images that are unusual, corrupt or huge, and each format of its audio routes."""

import re
from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.cases.audio import every_format, handles_audio
from infercheck.probe.cases.images import (
    EARLIER_TURN,
    FIRST,
    TWO_IMAGES,
    ask,
    first_image,
    plain_image,
    sees,
    send_images,
)
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check
from infercheck.probe.checks.media_images import takes_images
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.conversation import Image
from infercheck.protocols.core.request_spec import RequestSpec

_SAYS_TEXT_ONLY = re.compile(
    r"(not|n't|un) ?support|not (a )?multi-?modal|text[- ]only|mmproj|projector|missing data required", re.IGNORECASE
)
_REFUSED_WITH_5XX = Diagnosis(
    "A text model refuses an image with a server error",
    "Clients retry a 5xx and alerts count it, though the request can never succeed.",
    "Refuse images with a 400. If the model has vision, load its image encoder (the projector, or mmproj).",
)
_SIZE = (FIRST.side, FIRST.side)
_HUGE_SIDE = 8192
"""It takes 200 MB once decoded, and stays under the size at which Pillow refuses a file as a decompression bomb."""


def _send(
    route: ModelRoute, case: str, image: Image, stream: bool = False, purpose: Purpose = Purpose.OWN
) -> Observation:
    return send_images(route, case, RequestSpec(FIRST.text, 1, stream, images=(image,)), purpose)


def _require_sight(route: ModelRoute) -> None:
    answer_unless_declined(first_image(route))
    if not sees(route):
        raise Inconclusive("the model does not seem to see images")


def _valid_images(route: ModelRoute) -> Iterator[Observation]:
    yield first_image(route)
    if not sees(route):
        return
    yield ask(route, TWO_IMAGES, "blue", "yellow")
    yield ask(route, EARLIER_TURN, "yellow")
    # All of a model's routes share one image decoder.
    if route is next(each for each in route.probed.routes if sees(each)):
        yield _send(
            route, "a JPEG image", Image.of(plain_image("blue", _SIZE, "jpeg"), "image/jpeg"), purpose=Purpose.VALID
        )
        yield _send(
            route,
            "a PNG image with an alpha channel",
            Image.of(plain_image("blue", _SIZE, mode="RGBA")),
            purpose=Purpose.VALID,
        )
        yield _send(
            route, "a grayscale PNG image", Image.of(plain_image("blue", _SIZE, mode="L")), purpose=Purpose.VALID
        )


@check(
    "media.server-error",
    "error",
    "A valid image or audio request gets a server error",
    why="Clients that send such a request cannot use the route, and they retry a request that will fail again.",
    fix="Read the server's log for the exception. What is not supported should get a 400.",
    phase=Phase.ALONE,
    applies=lambda route: takes_images(route) or handles_audio(route),
)
def server_error(route: ModelRoute) -> Iterator[Fault | Note]:
    for observation in every_format(route).values() if handles_audio(route) else _valid_images(route):
        if observation.refused:
            yield Note(f"{observation.case}: refused with {observation.exchange.status_name}")
        elif observation.failed and not observation.hung:
            fault = Fault(observation, "an answer, or a 4xx that declines it")
            if takes_images(route) and not sees(route) and _SAYS_TEXT_ONLY.search(observation.reply.message):
                fault = replace(fault, cause="", severity="warning", diagnosis=_REFUSED_WITH_5XX)
            yield fault


@check(
    "media.corrupt-image",
    "error",
    "A corrupt image does not get a 4xx",
    why="The sender is not told that the image is at fault. It retries a 5xx, or trusts an answer about nothing.",
    fix="Decode the image before sending the status line, and map a decoding error to 400 or 422.",
    phase=Phase.INVALID_REQUESTS,
    applies=takes_images,
)
def corrupt_image(route: ModelRoute) -> Iterator[Fault]:
    _require_sight(route)
    expected, whole = "a 4xx that says the image cannot be read", plain_image("blue", _SIZE)
    not_an_image = Image.of(b"This is text, not an image. " * 4)
    sent = [
        _send(route, "text labelled as an image", not_an_image),
        _send(route, "a PNG image that is cut short", Image.of(whole[: len(whole) // 2])),
        _send(route, "an image that is not base64", Image("*not base64*")),
    ]
    if route.working_stream():
        sent.append(_send(route, "text labelled as an image", not_an_image, stream=True))
    route.session.confirm_alive(route.model.name)
    for observation in sent:
        if observation.failed or (observation.is_empty and not observation.ran_the_model):
            yield Fault(observation, expected, cause="failed")
    # A decoder may make what it can of a file that is cut short, so only the text has no right answer.
    if sent[0].ran_the_model:
        yield Fault(sent[0], expected, cause="answered", severity="warning")


@check(
    "media.extreme-image",
    "error",
    "A huge or tiny image gets a server error, or no answer",
    why="Any client can send one in a small request, and it may take the server down for everyone.",
    fix="Limit the number of pixels before decoding, and resize or refuse an image that the model cannot take.",
    phase=Phase.CONTEXT_LIMIT,
    level="disruptive",
    applies=takes_images,
)
def extreme_image(route: ModelRoute) -> Iterator[Fault]:
    _require_sight(route)
    for width, height in ((1, 1), (2048, 2), (_HUGE_SIDE, _HUGE_SIDE)):
        image = Image.of(plain_image("blue", (width, height)))
        observation = _send(route, f"an image of {width} x {height} pixels", image)
        route.session.confirm_alive(route.model.name)
        if observation.failed:
            yield Fault(observation, "an answer about the resized image, or a 4xx that declines it")
