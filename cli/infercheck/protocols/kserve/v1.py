"""KServe's V1 protocol, in which only the model knows what a request and an answer look like."""

from typing import Any

from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.kserve.tensor_requests import v1_body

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

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return v1_body(model, spec).fields

    def knows_valid_request(self, model: Model) -> bool:
        return v1_body(model, RequestSpec("")).certain

    def read(self, document: Any, at: float, reply: Reply) -> None:
        answer = get_field(document, self.answer_field)
        reply.predictions = document if answer is ABSENT else answer

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        body = self.body(model, RequestSpec("Hello"))
        if "instances" not in body:
            return ()
        invalid_requests = [
            InvalidRequest("a V2 body", {"instances": ABSENT, "inputs": _V2_INPUTS}),
            InvalidRequest("an empty batch", {"instances": []}, disruptive=True),
        ]
        row = get_field(body, "instances.0")
        if isinstance(row, list) and row and all(isinstance(value, int | float) for value in row):
            width_is_fixed = [spec.shape[1:] for spec in model.inputs] == [(len(row),)]
            invalid_requests += [
                InvalidRequest("wrong width", {"instances": [[*row, row[0]]]}, unanswerable=width_is_fixed),
                InvalidRequest("rows of different widths", {"instances": [row, [*row, row[0]]]}),
                InvalidRequest("strings as numbers", {"instances": [["a"] * len(row)]}),
            ]
        return tuple(invalid_requests)


class Explain(Predict):
    variant = "explain"
    path = "/v1/models/{model}:explain"
    answer_field = "explanations"


PROTOCOLS = (Predict(), Explain())
