"""Embeddings, rerank and score, in the dialects of vLLM, SGLang and llama.cpp."""

import base64
import struct

from tests.mock import language
from tests.mock.fields import TEXT, TEXTS, as_list, integer, list_of, one_of, read, require
from tests.mock.openai_api import new_id

EMBEDS = ("embedding", "pooling")
RANKS = ("reranker", "pooling")
DIMENSIONS = integer(1, language.DIMENSIONS)
EMBEDDINGS = {"model": TEXT, "input": TEXTS, "encoding_format~": one_of("float", "base64"), "dimensions~": DIMENSIONS}
RERANK = {"model?": str, "query": TEXT, "documents": list_of(TEXT), "top_n~": integer(0)}


def embed(request, texts, dimensions=None):
    """The vectors and the token count."""
    count = request.engine.encode(request, texts)
    return [language.vector(text, dimensions or language.DIMENSIONS) for text in texts], count


def rank(request, query, documents, top_n=None):
    """(index, score) pairs, best first, and the token count."""
    count = request.engine.encode(request, [f"{query} {document}" for document in documents])
    scores = [language.relevance(query, document) for document in documents]
    return sorted(enumerate(scores), key=lambda pair: -pair[1])[: top_n or None], count


def embeddings(request):
    body = read(request, EMBEDDINGS)
    request.engine.find(body["model"], *EMBEDS)
    vectors, count = embed(request, as_list(body["input"]), body.get("dimensions"))
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode() for vector in vectors]
    data = [{"index": index, "object": "embedding", "embedding": vector} for index, vector in enumerate(vectors)]
    return {"id": new_id("embd-"), "object": "list", "model": body["model"], "data": data, "usage": _usage(count)}


def rerank(request):
    body = read(request, RERANK)
    model = request.engine.find(body.get("model"), *RANKS)
    ranking, count = rank(request, body["query"], body["documents"], body.get("top_n"))
    results = [
        {"index": index, "document": {"text": body["documents"][index]}, "relevance_score": score}
        for index, score in ranking
    ]
    return {"id": new_id("score-"), "model": model, "results": results, "usage": _usage(count)}


def sglang_rerank(request):
    results = rerank(request)["results"]
    return [{"score": r["relevance_score"], "document": r["document"]["text"], "index": r["index"]} for r in results]


def score(request):
    names = ("queries", "documents") if "queries" in request.json else ("text_1", "text_2")
    body = read(request, {"model?": str} | dict.fromkeys(names, TEXTS))
    model = request.engine.find(body.get("model"), *RANKS)
    queries, documents = (as_list(body[name]) for name in names)
    require(len(queries) in (1, len(documents)), f"body.{names[0]}", f"must hold one text, or as many as {names[1]}")
    pairs = list(zip(queries * len(documents), documents, strict=False))
    count = request.engine.encode(request, [" ".join(pair) for pair in pairs])
    data = [{"index": i, "object": "score", "score": language.relevance(*pair)} for i, pair in enumerate(pairs)]
    return {"id": new_id("score-"), "object": "list", "model": model, "data": data, "usage": _usage(count)}


def _usage(count):
    return {"prompt_tokens": count, "total_tokens": count}
