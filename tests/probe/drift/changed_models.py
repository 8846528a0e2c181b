"""Faults that make the mock compute something else, while its replies stay well formed."""

import itertools
import math

from infercheck import api
from tests.mock import on


def probe(server, only="drift.reference", **keywords):
    return api.probe(server.url, only=only, **{"protocol": "openai-chat"} | keywords)


def findings(result):
    return {finding.check: finding for finding in result.targets[0].findings}


def run_of(result, check):
    return next(run for route in result.targets[0].surfaces for run in route.checks if run.check == check)


def shift(response, share):
    """Moves this much probability from each position's likeliest token to the next, so the distance is `share`."""
    logprobs = response.body["choices"][0]["logprobs"] if response.status == 200 and response.body else None
    for position in (logprobs or {}).get("content", ()):
        for entry, change in zip(position["top_logprobs"], (-share, share), strict=False):
            entry["logprob"] = math.log(math.exp(entry["logprob"]) + change)
    return response


def shifted(*shares, when=lambda request: True):
    """Requests take turns among the shares, as they do among replicas under round robin."""
    turns = itertools.cycle(shares)
    return on("/chat/completions")(lambda request, answer: shift(answer(request), next(turns) if when(request) else 0))


def dropping(*names):
    @on()
    def drops(request, answer):
        for name in names:
            request.json.pop(name, None)
        return answer(request)

    return drops


def editing_the_prompt(edit):
    @on("/chat/completions")
    def edits(request, answer):
        message = request.json["messages"][-1]
        message["content"] = edit(message["content"])
        return answer(request)

    return edits


def editing_the_reply(edit):
    @on()
    def edits(request, answer):
        response = answer(request)
        if response.status == 200 and isinstance(response.body, dict):
            edit(response.body)
        return response

    return edits
