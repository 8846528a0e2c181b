"""Asks the model to repeat characters that take several bytes, and so several tokens."""

from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute

RARE = "\U0001f99c\U0001f9ff"
OTHER_RARE = "\U0001f989\u9e92\u9e9f"


def repeat_rare_characters(route: ModelRoute, stream: bool, characters: str = RARE) -> Observation:
    prompt = "Please repeat exactly:" + f" {characters}" * 4
    spec = route.small(16, prompt=prompt, stream=stream)
    return ask(route, "rare characters", spec)
