"""Chooses which of a server's models to probe."""

from contextlib import suppress
from dataclasses import replace

from infercheck.discovery.server import ListedModel, NoSuchModel, Server
from infercheck.probe.settings import Target
from infercheck.protocols.base import Task
from infercheck.protocols.catalogue import protocols_named

DEFAULT_MODELS = 4


def choose_models(server: Server, target: Target, all_models: bool) -> list[ListedModel]:
    """Those named; or else the first few, one of each kind before a second of any, and those with expectations."""
    chosen = [server.find(name) for name in target.models]
    if not chosen:
        for expectation in target.expectations:
            with suppress(NoSuchModel):
                chosen += [server.find(expectation.model)] if expectation.model else []
        if all_models:
            chosen += server.candidates()
        elif not chosen or any(listed.loaded is not False for listed in server.models):
            chosen += _varied(server.candidates())[:DEFAULT_MODELS]
    chosen = list({listed.model.name: listed for listed in chosen}.values())
    for listed in chosen:
        listed.model = replace(listed.model, sample=_sample(target, listed))
    return chosen


def _varied(models: list[ListedModel]) -> list[ListedModel]:
    firsts = {frozenset(listed.listings): listed.model.name for listed in reversed(models)}.values()
    return sorted(models, key=lambda listed: listed.model.name not in firsts)


def _sample(target: Target, listed: ListedModel) -> object:
    """A tensor model's expectation holds a valid request, which the other checks can use too."""
    inputs = (
        each.input
        for each in target.expectations
        if each.model in (None, listed.model.name)
        and protocols_named(each.protocol, each.variant)[0].task is Task.INFER
    )
    return target.sample if target.sample is not None else next(inputs, None)
