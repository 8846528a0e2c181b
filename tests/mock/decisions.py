"""`/v1/systemone`, and the two schemas of `/v1/decisions`."""

import time

from tests.mock import language
from tests.mock.fields import TEXT, by_type, closed, either, list_of, map_of, one_of, read, require
from tests.mock.messages import Refusal
from tests.mock.openai_api import new_id, text_of

MOST_QUESTIONS = 64
MOST_OPTIONS = 26
LABEL_MASS = 0.99
_NAMED = {"type": str, "name?": str, "instructions": str}
_TURNS = list_of({"role": one_of("user"), "content": either(str, list_of(by_type(input_text={"text": str})))})
VLLM_QUESTION = by_type(
    predicate=closed(_NAMED),
    choice=closed(_NAMED | {"choices": list_of(closed({"value": either(bool, str), "description?": str}), 2, 255)}),
    score=closed(_NAMED | {"levels": list_of(closed({"label": str, "description?": str}), 2, 10)}),
)
VLLM = {"model": TEXT, "input": either(TEXT, _TURNS), "questions": list_of(VLLM_QUESTION, 1, 200)}
_WITH_ID = {"type": str, "id": TEXT, "question": str}
SGLANG_QUESTION = by_type(
    yes_no=closed(_WITH_ID),
    choice=closed(_WITH_ID | {"options": list_of({"name": str, "description?": str}, 2, MOST_OPTIONS)}),
    score=closed(_WITH_ID | {"levels": list_of(str, 2, 10)}),
)
_KEYED = {"type": str, "instructions": str}
SYSTEMONE_QUESTION = by_type(
    noul=closed(_KEYED | {"criteria?": closed({"true?": str, "false?": str})}),
    choice=closed(_KEYED | {"criteria": dict}),
    score=closed(_KEYED | {"criteria": list_of(str, 2, 10)}),
)
SYSTEMONE = {"model?": str, "state": object, "questions": map_of(SYSTEMONE_QUESTION), "instructions?": str}


def vllm_decisions(request):
    body = read(request, closed(VLLM | {"safety_identifier?": str, "cache_salt?": TEXT}))
    evidence = body["input"]
    evidence = evidence if isinstance(evidence, str) else " ".join(text_of(turn["content"]) for turn in evidence)
    questions = body["questions"]
    asked = [(q["instructions"], q.get("choices") or q.get("levels") or ["yes", "no"]) for q in questions]
    spreads, count = _decide(request, body, evidence, asked, "the Decisions API")
    usage = {
        "input_tokens": count,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": len(asked),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": count + len(asked),
    }
    return {"model": body["model"], "answers": list(map(_vllm_answer, questions, spreads)), "usage": usage}


def _vllm_answer(question, spread):
    answer = {"type": question["type"], "name": question.get("name")}
    if question["type"] == "predicate":
        return answer | {"probability": spread[0]}
    if question["type"] == "choice":
        options = [{"value": choice["value"]} for choice in question["choices"]]
        answer["choice"] = options[spread.index(max(spread))]["value"]
    else:
        options = [{"value": index, "label": level["label"]} for index, level in enumerate(question["levels"])]
        answer["score"] = _expected_level(spread)
    probabilities = [option | {"probability": share} for option, share in zip(options, spread, strict=True)]
    return answer | {"probabilities": probabilities, "confidence": max(spread) * LABEL_MASS}


def systemone(request):
    body = read(request, closed(SYSTEMONE | {"request_id?": str, "cache_salt?": TEXT}))
    questions = body["questions"]
    asked = [
        (q["instructions"], ["yes", "no"] if q["type"] == "noul" else list(q["criteria"])) for q in questions.values()
    ]
    spreads, count = _decide(request, body, str(body["state"]), asked, "the structured decision API")
    answers = {}
    for (name, question), (_, options), spread in zip(questions.items(), asked, spreads, strict=True):
        answers[name] = _keyed_answer(question["type"], options, spread) | {"confidence": max(spread) * LABEL_MASS}
    given_id = request.headers.get("x-request-id") or body.get("request_id")
    return {
        "id": f"decision-{given_id or new_id('')}",
        "object": "structured_decision",
        "created": int(time.time()),
        "model": request.engine.find(body.get("model")),
        "answers": answers,
        "usage": {"input_tokens": count, "output_tokens": len(asked)},
        "diagnostics": {name: {"label_mass": LABEL_MASS, "argmax_is_label": True} for name in questions},
    }


def sglang_decisions(request):
    body = read(request, closed({"model": TEXT, "input": TEXT, "questions": list_of(SGLANG_QUESTION)}))
    questions = body["questions"]
    require(len({question["id"] for question in questions}) == len(questions), "body.questions", "repeats an id")
    asked = [
        (q["question"], [option["name"] for option in q.get("options", [])] or q.get("levels") or ["yes", "no"])
        for q in questions
    ]
    spreads, count = _decide(request, body, body["input"], asked, "the Decisions API")
    answers = {
        question["id"]: _keyed_answer(question["type"], options, spread) | {"label_mass": LABEL_MASS}
        for question, (_, options), spread in zip(questions, asked, spreads, strict=True)
    }
    usage = {"prompt_tokens": count, "completion_tokens": len(asked), "total_tokens": count + len(asked)}
    return {
        "object": "decisions",
        "model": body["model"],
        "prompt_format_version": 1,
        "answers": answers,
        "usage": usage,
    }


def _keyed_answer(kind, options, spread):
    if kind == "score":
        legend = {str(index): label for index, label in enumerate(options)}
        shares = dict(zip(legend, spread, strict=True))
        return {"type": kind, "score": _expected_level(spread), "legend": legend, "probabilities": shares}
    shares = dict(zip(options, spread, strict=True))
    extra = {"noul": {"noul": spread[0]}, "choice": {"choice": max(shares, key=shares.get)}}.get(kind, {})
    return {"type": kind, "probabilities": shares} | extra


def _expected_level(spread):
    return sum(index * share for index, share in enumerate(spread))


def _decide(request, body, evidence, asked, api):
    """A probability for each option of each (instructions, options) pair, and the input token count."""
    engine = request.engine
    if not engine.decisions:
        raise Refusal(501, f"The model does not support {api}", "unsupported")
    engine.find(body.get("model"), "chat")
    if not 1 <= len(asked) <= MOST_QUESTIONS:
        raise Refusal(
            400,
            f"questions: at most {MOST_QUESTIONS} for this model"
            if asked
            else "questions: needs at least one question",
        )
    for _, options in asked:
        if not 1 <= len(options) <= MOST_OPTIONS:
            raise Refusal(400, f"This model supports at most {MOST_OPTIONS} choices per question, and at least one")
        if len(set(map(repr, options))) < len(options):
            raise Refusal(400, "duplicate option names")
    count = engine.encode(request, [f"{evidence} {instructions}" for instructions, _ in asked])
    engine.count_output(request, len(asked))
    return [language.probabilities(evidence + instructions, len(options)) for instructions, options in asked], count
