"""Whether the pixels of each image reach the model."""

from collections.abc import Iterator
from contextlib import suppress

from infercheck.probe.cases.images import (
    EARLIER_TURN,
    FIRST,
    OTHER_SIZE,
    TWO_IMAGES,
    ImageQuestion,
    ask,
    colors_named,
    first_image,
    image_tokens,
    names_colors,
    sees,
    tokens_added,
)
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive, answer_or_inconclusive, quoted, written
from infercheck.probe.client.route import ModelRoute

_CANNOT_NAME_COLORS = "the model does not name the color of a plain image"
_TEXT_ONLY = Diagnosis(
    "Images are accepted, but the model does not see them",
    "A client that sends an image gets a confident answer about something that the model never saw.",
    "If the model has vision, load its image encoder (the projector, or mmproj) and its own chat template. If it is "
    "a text model, refuse images with a 400, or waive this check if no client sends them.",
)


def takes_images(route: ModelRoute) -> bool:
    return route.works and route.protocol.takes_images


def wait_for_stale_image(route: ModelRoute) -> None:
    """A cache may hold only the last image, so no other is sent until each route has been tried for that."""
    for each in filter(takes_images, route.probed.routes if route.overlaps else ()):
        with suppress(Inconclusive):
            _stale_image(each)


def _stale_image(route: ModelRoute) -> list[Fault]:
    return route.once("stale image", lambda: list(_answers_about_an_earlier_image(route)))


@check(
    "media.stale-image",
    "error",
    "A new image is answered as an earlier one",
    why="One user gets an answer about another user's image, and a test with one image never shows it.",
    fix="Turn off the prefix cache, the image cache and any response cache in turn to find which it is. Its key must "
    "include a hash of the pixels, and not only the image's size or its placeholder tokens.",
    phase=Phase.ANSWERS,
    applies=takes_images,
)
def stale_image(route: ModelRoute) -> Iterator[Fault]:
    wait_for_stale_image(route)
    yield from _stale_image(route)


def _answers_about_an_earlier_image(route: ModelRoute) -> Iterator[Fault]:
    green = first_image(route)
    answer_unless_declined(green)
    red = ask(route, FIRST, "red")
    answer_or_inconclusive(red)
    if "green" in colors_named(green) and "red" in colors_named(red):
        return
    # The same two colors in the other order, at another size. Only a cache gets the first right both times.
    red_first, green_second = ask(route, OTHER_SIZE, "red"), ask(route, OTHER_SIZE, "green")
    if [colors_named(each) for each in (green, red, red_first, green_second)] != [{"green"}] * 2 + [{"red"}] * 2:
        raise Inconclusive(_CANNOT_NAME_COLORS)
    observed = f"{quoted(red.reply.text)}, which describes the green image of the same size that was sent before it"
    cases = ("a red image, after a green one of the same size",)
    yield Fault(red, "red, as a red image of another size gets", observed, cause="", cases=cases, preceded_by=green)


@check(
    "media.lost-image",
    "error",
    "An image never reaches the model",
    why="The model answers as if the image were not there, and the reply looks normal.",
    fix="Check that the route's conversion of messages, and the chat template, keep every image of every turn. A "
    "request with more images than the server takes should get a 400.",
    phase=Phase.ANSWERS,
    applies=takes_images,
)
def lost_image(route: ModelRoute) -> Iterator[Fault | Note]:
    wait_for_stale_image(route)
    answer_unless_declined(first_image(route))
    if not sees(route):
        yield _first_image_is_lost(route)
        return
    yield from _further_image(route, TWO_IMAGES, ("blue", "yellow"), ("blue",))
    yield from _further_image(route, EARLIER_TURN, ("yellow",), ())


def _first_image_is_lost(route: ModelRoute) -> Fault:
    green, red = first_image(route), ask(route, FIRST, "red")
    added = tokens_added(green, ask(route, FIRST))
    answer_or_inconclusive(red)
    # A server may leave images out of its counts, so an answer that depends on the image outranks them.
    same_answer = written(green) == written(red)
    is_repeatable = same_answer or written(green) == written(route.call(green.attempt))
    if not same_answer and (is_repeatable or added is None):
        raise Inconclusive(f"{_CANNOT_NAME_COLORS}, and the server's token counts do not show the image")
    evidence = "a red image gets the same answer" if same_answer else "the model does not name its color"
    observed = f"the answer is {quoted(green.reply.text)}; {evidence}"
    observed += "" if added is None else f", and the image adds {added} tokens to the prompt"
    if other := next((each for each in route.probed.routes if each is not route and sees(each)), None):
        return Fault(green, f"an answer about the image, as on {other.protocol.name}", observed, cause="one image")
    expected = "an answer about the image, or a 4xx that declines it"
    return Fault(green, expected, observed, cause="", severity="warning", diagnosis=_TEXT_ONLY)


def _further_image(
    route: ModelRoute, question: ImageQuestion, colors: tuple[str, ...], fewer: tuple[str, ...]
) -> Iterator[Fault | Note]:
    """Compares the question with the same question about one image less."""
    observation = ask(route, question, *colors)
    if not observation.reply.ok:
        yield Note(f"{observation.case}: {observation.summary}")
        return
    unnamed = [color for color in colors if color not in colors_named(observation)]
    expected, answer = f"an answer that names {' and '.join(colors)}", quoted(observation.reply.text)
    cost = image_tokens(route)
    added = tokens_added(observation, ask(route, question, *fewer)) if cost else None
    if cost and added is not None:
        # Only a model that follows a change of color can overrule the counts, since one right answer may be a guess.
        if added < cost / 2 and (unnamed or "red" not in colors_named(ask(route, question, *colors[:-1], "red"))):
            observed = f"the answer is {answer}; the image adds {added} tokens to the prompt, where one costs {cost}"
            yield Fault(observation, expected, observed, cause=question.place)
        elif unnamed:
            yield Note(f"{question.place}: the prompt's count includes each image, though the model missed a color")
        return
    if not unnamed:
        return
    # A small model may overlook an image that it was given, so without counts this is only a warning.
    changed = ask(route, question, *("red" if color == unnamed[0] else color for color in colors))
    if changed.reply.ok and written(changed) == written(observation) and "red" not in colors_named(changed):
        observed = f"the answer is {answer}, and it stays the same when the {unnamed[0]} image is red"
        yield Fault(observation, expected, observed, cause=question.place, severity="warning")


@check(
    "media.wrong-color",
    "warning",
    "The model sees other colors than the image has",
    why="The pixels are changed on their way to the model, so its answers about every image are worse.",
    fix="Check the image processor's channel order and normalization, that the image encoder belongs to this model, "
    "and that it does not overflow in half precision. If the model is not meant to describe images, waive this check.",
    phase=Phase.ANSWERS,
    applies=takes_images,
)
def wrong_color(route: ModelRoute) -> Iterator[Fault]:
    wait_for_stale_image(route)
    answer_unless_declined(first_image(route))
    if names_colors(route):
        return
    asked = {"green": first_image(route), "red": ask(route, OTHER_SIZE, "red")}
    if not (sees(route) and all(map(colors_named, asked.values()))):
        raise Inconclusive(_CANNOT_NAME_COLORS)
    for color, observation in asked.items():
        if color not in colors_named(observation):
            yield Fault(observation, f"an answer that names {color}", quoted(observation.reply.text), cause="")
