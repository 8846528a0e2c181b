"""Takes from a reply what a fingerprint keeps."""

import re
from typing import Any

from infercheck.answers.fingerprint.reading import hashed, json_fields, kept_text, outputs_of, positions_of
from infercheck.protocols.core.reply import Reply
from infercheck.results.fingerprint import Answer

_OPENING_TAG = re.compile(r"^\s*<\w+>")
"""A reasoning model's first token, which a server with a reasoning parser leaves out of the text."""


def answer_of(reply: Reply) -> Answer:
    outputs = outputs_of(_named_values(reply))
    for output in outputs.values() if reply.is_private else ():
        output.labels = hashed(output.labels)
    return Answer(
        prompt_tokens=reply.prompt_tokens or None,
        text=kept_text(_OPENING_TAG.sub("", "".join(reply.reasoning) + reply.text).rstrip("\ufffd")),
        positions=positions_of(reply.logprobs),
        outputs=outputs,
    )


def _named_values(reply: Reply) -> dict[str, list[Any]]:
    if reply.vectors:
        return {"vector": reply.vectors[0]}
    if reply.scores:
        return {"scores": [score for _, score in sorted(reply.scores)]}
    if reply.answers:
        return {"probabilities": [value for each in reply.answers for _, value in sorted(each.probabilities.items())]}
    return {tensor.name: tensor.values for tensor in reply.tensors} or json_fields(reply.predictions)
