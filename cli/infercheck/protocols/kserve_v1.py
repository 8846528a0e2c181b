"""KServe's V1 protocol, in which only the model knows what a request and an answer look like."""

from typing import Any

from infercheck.protocols.ask import Ask, Model
from infercheck.protocols.base import Mistake, Protocol, Task
from infercheck.protocols.fields import ABSENT, get_field
from infercheck.protocols.reply import Reply
from infercheck.protocols.tensor_requests import v1_body

_V2_INPUTS = [{"name": "input-0", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]}]


class Predict(Protocol):
    name = "kserve-v1"
    variant = "predict"
    task = Task.INFER
    listing = "kserve-v1"
    path = "/v1/models/{model}:predict"
    reports_usage = False
    reports_finish = False
    required = ("instances",)
    answer_field = "predictions"

    def body(self, model: Model, ask: Ask) -> dict[str, Any]:
        return v1_body(model, ask).fields

    def knows_valid_request(self, model: Model) -> bool:
        return v1_body(model, Ask("")).certain

    def read(self, document: Any, at: float, reply: Reply) -> None:
        answer = get_field(document, self.answer_field)
        reply.predictions = document if answer is ABSENT else answer

    def mistakes(self, model: Model) -> tuple[Mistake, ...]:
        body = self.body(model, Ask("Hello"))
        if "instances" not in body:
            return ()
        mistakes = [
            Mistake("a V2 body", {"instances": ABSENT, "inputs": _V2_INPUTS}),
            Mistake("an empty batch", {"instances": []}, disruptive=True),
        ]
        row = get_field(body, "instances.0")
        if isinstance(row, list) and row and all(isinstance(value, int | float) for value in row):
            width_is_fixed = [spec.shape[1:] for spec in model.inputs] == [(len(row),)]
            mistakes += [
                Mistake("wrong width", {"instances": [[*row, row[0]]]}, unanswerable=width_is_fixed),
                Mistake("rows of different widths", {"instances": [row, [*row, row[0]]]}),
                Mistake("strings as numbers", {"instances": [["a"] * len(row)]}),
            ]
        return tuple(mistakes)


class Explain(Predict):
    variant = "explain"
    path = "/v1/models/{model}:explain"
    answer_field = "explanations"


PROTOCOLS = (Predict(), Explain())
