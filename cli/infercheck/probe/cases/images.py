"""Asks a model about plain images of one color, which any model that sees can describe."""

import io
import re
from dataclasses import dataclass, replace

from infercheck.probe.client import ask as asking
from infercheck.probe.client.observation import Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.conversation import Image, Message
from infercheck.protocols.core.request_spec import Option, RequestSpec

_COLORS = {"red": (255, 0, 0), "green": (0, 170, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
_COLOR_WORD = re.compile(r"\b(red|green|blue|yellow|black|white|gr[ae]y|orange|purple|pink|brown|cyan)\b")
_ANSWER_TOKENS = 24
_SLOWER_THAN_TEXT = 3
"""A vision encoder can take much longer than the small text request that the timeout is meant for."""
_FEWEST_IMAGE_TOKENS = 4
_MOST_PLACEHOLDER_TOKENS = 12
"""A server may give a text model a marker such as `[img-0]`, which costs as much as a small image does elsewhere."""


def plain_image(color: str, size: tuple[int, int], file_format: str = "png", mode: str = "RGB") -> bytes:
    import PIL.Image

    file = io.BytesIO()
    PIL.Image.new("RGB", (1, 1), _COLORS[color]).convert(mode).resize(size).save(file, file_format)
    return file.getvalue()


@dataclass(frozen=True)
class ImageQuestion:
    """Each question has its own words and image size, so that no faulty cache carries an answer between two."""

    place: str
    text: str
    side: int
    """Some image processors refuse, or crash on, a side of less than 32 pixels."""
    is_in_earlier_turn: bool = False

    def spec(self, *colors: str) -> RequestSpec:
        images = tuple(Image.of(plain_image(color, (self.side, self.side))) for color in colors)
        if not self.is_in_earlier_turn:
            return RequestSpec(self.text, _ANSWER_TOKENS, images=images)
        history = (Message("user", "Here is an image.", images=images), Message("assistant", "What about it?"))
        return RequestSpec(self.text, _ANSWER_TOKENS, history=history)


FIRST = ImageQuestion("one image", "What color is this image? Answer in one word.", 64)
OTHER_SIZE = ImageQuestion("one image", "Name the color that fills the picture, in one word.", 96)
TWO_IMAGES = ImageQuestion("two images", "Each of the two images has one color. Name both colors.", 80)
EARLIER_TURN = ImageQuestion("an earlier turn", "What color is the image? Answer in one word.", 72, True)


def send_images(route: ModelRoute, case: str, spec: RequestSpec, purpose: Purpose = Purpose.VALID) -> Observation:
    return route.send(case, spec, purpose, _SLOWER_THAN_TEXT)


def ask(route: ModelRoute, question: ImageQuestion, *colors: str) -> Observation:
    """Asks the question with one image of each color, or with none."""
    spec = replace(question.spec(*colors), options=route.accepted(Option.TEMPERATURE))
    if not colors:
        return send_images(route, "the same question without an image", replace(spec, max_tokens=1))
    case = " and ".join(f"a {color} image" for color in colors)
    case += " in an earlier turn" if question.is_in_earlier_turn else ""
    return asking.ask(route, case, spec, _SLOWER_THAN_TEXT)


def first_image(route: ModelRoute) -> Observation:
    """The request that shows whether the route takes images. A model that guesses seldom says green."""
    return ask(route, FIRST, "green")


def colors_named(observation: Observation) -> set[str]:
    return set(_COLOR_WORD.findall(observation.reply.text.lower())) if observation.reply.ok else set()


def tokens_added(more: Observation, fewer: Observation) -> int | None:
    counts = more.reply.prompt_tokens, fewer.reply.prompt_tokens
    return counts[0] - counts[1] if counts[0] and counts[1] else None


def image_tokens(route: ModelRoute) -> int | None:
    """What the first image added to the prompt's count. None if the server does not count it."""
    added = tokens_added(first_image(route), ask(route, FIRST))
    return added if added and added >= _FEWEST_IMAGE_TOKENS else None


def names_colors(route: ModelRoute) -> bool:
    """Whether the model sees well enough that a wrong color says something about the server."""
    return "green" in colors_named(first_image(route)) and (
        "red" in colors_named(ask(route, FIRST, "red")) or "red" in colors_named(ask(route, OTHER_SIZE, "red"))
    )


def sees(route: ModelRoute) -> bool:
    if not (route.works and route.protocol.takes_images and first_image(route).reply.ok):
        return False
    if names_colors(route):
        return True
    if (tokens := image_tokens(route)) is None:
        return False
    green, red = colors_named(first_image(route)), colors_named(ask(route, FIRST, "red"))
    return tokens > _MOST_PLACEHOLDER_TOKENS or "green" in green or green != red
