"""Faults that work on every protocol, because they act beneath its wire format or on fields at any depth."""

import copy

from tests.mock.faults import edit_events, on


def is_streamed(request):
    return bool(request.json.get("stream")) or "stream" in request.path.lower()


def only_streamed(fault):
    return lambda request, answer: fault(request, answer) if is_streamed(request) else answer(request)


class _TamperedEngine:
    def __init__(self, engine, before, after):
        self._engine, self._before, self._after = engine, before, after

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def generate(self, call, ask):
        self._before(ask)
        generation = self._engine.generate(call, ask)
        self._after(generation)
        return generation


def tampering(before=lambda ask: None, after=lambda generation: None):
    """Changes what the engine is asked, or the answer that it has planned."""

    def fault(request, answer):
        request.engine = _TamperedEngine(request.engine, before, after)
        return answer(request)

    return fault


def overriding(**fields):
    """Sets fields of the engine's `Ask`, whatever the request said."""
    return tampering(before=lambda ask: vars(ask).update(fields))


def rewording(change):
    """`change` maps the list of the answer's pieces to another of the same length."""

    def reword(generation):
        kinds, pieces = zip(*generation.steps, strict=True)
        generation.steps = list(zip(kinds, change(list(pieces)), strict=True))

    return tampering(after=reword)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


def editing(edit):
    """`edit` changes, in place, the body or each event of a successful answer."""

    def edited(document):
        # Routes share parts between their events.
        document = copy.deepcopy(document)
        edit(document)
        return document

    @on()
    def fault(request, answer):
        response = answer(request)
        if response.status == 200 and isinstance(response.body, dict | list):
            response.body = edited(response.body)
        return edit_events(response, edited)

    return fault


def changing(*names, to):
    """Maps the value of these fields, wherever they are in an answer."""

    def edit(document):
        for each in objects_in(document):
            each.update({name: to(each[name]) for name in names if each.get(name) is not None})

    return editing(edit)


def omitting(*names):
    """Leaves these fields out of answers."""
    return editing(lambda document: _remove(document, names))


def ignoring(*names):
    """Takes these fields out of requests."""

    def fault(request, answer):
        _remove(request.json, names)
        return answer(request)

    return fault


def _remove(document, names):
    for each in objects_in(document):
        for name in names:
            each.pop(name, None)
