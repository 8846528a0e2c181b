"""What is learned on a model's first route is not paid for again on the others."""

from collections import Counter

from tests.mock import MockServer
from tests.probe.breaking import is_inference
from tests.probe.probing import found, run

CHAT, RESPONSES, COMPLETIONS = "/v1/chat/completions", "/v1/responses", "/v1/completions"


def recording(requests):
    def record(request, answer):
        if is_inference(request):
            requests.append(request)
        return answer(request)

    return record


def test_the_routes_fill_the_context_with_one_prompt():
    sent = []
    with MockServer("vllm", faults=[recording(sent)]) as server:
        result = run(server.url, "context.window-shift", protocols=("openai-chat", "openai-completions"))
    prompts = {each.path: each.raw[each.raw.index(b"List ") :] for each in sent if each.raw.count(b" hello") > 100}
    assert found(result) == set()
    assert prompts[CHAT].partition(b" hello")[0] == prompts[COMPLETIONS].partition(b" hello")[0]


def test_a_second_chat_route_gets_each_conversation_once():
    sent = []
    with MockServer("vllm", faults=[recording(sent)]) as server:
        result = run(server.url, "template.lost-message", protocols=("openai-chat", "openai-responses"))
    assert [run.status for route in result.surfaces for run in route.checks] == ["passed", "passed"]
    counts = Counter(each.path for each in sent)
    assert counts[RESPONSES] < counts[CHAT]
