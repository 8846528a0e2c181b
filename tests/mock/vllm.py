"""vLLM's own routes."""

from tests.mock import openai_api, pooling
from tests.mock.engine import Ask
from tests.mock.fields import list_of, read


def models(request):
    return openai_api.models(request, max_model_len=request.engine.context)


def tokenize(request):
    chat = "messages" in request.json
    body = read(request, {"model?": str} | ({"messages": list_of(openai_api.MESSAGE)} if chat else {"prompt": str}))
    request.engine.find(body.get("model"))
    turns = [openai_api.text_of(m.get("content", "")) for m in body["messages"]] if chat else [body["prompt"]]
    count = len(Ask(turns, chat=chat).words())
    return {"count": count, "max_model_len": request.engine.context, "tokens": list(range(count)), "token_strs": None}


def invocations(request):
    """Picks the route by the body's fields."""
    handlers = {
        "prompt": openai_api.completions,
        "input": pooling.embeddings,
        "query": pooling.rerank,
        "text_1": pooling.score,
        "queries": pooling.score,
    }
    return next((handler for name, handler in handlers.items() if name in request.json), openai_api.chat)(request)
