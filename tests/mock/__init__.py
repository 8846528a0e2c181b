"""The test suite's model server: correct by default, for every protocol, and sharing no code with infercheck.

    @on("/chat/completions")
    def forgets_done(request, answer):
        return drop_events(answer(request), lambda event: event == "[DONE]")

    with MockServer("vllm", context=256, faults=[forgets_done]) as server:
        ...  # Talk to server.url, then look at server.log.

Flavours (`flavours.py` lists their routes) and models. `model=` renames `m`; `models={name: kind}` replaces all.

    generic       m: chat and completions; publishes no limit
    vllm          m: chat, completions, responses, messages, decisions, systemone (501 with decisions=False)
    vllm-pooling  m: embeddings, rerank, score
    sglang        m: as vllm, and /generate (incremental=True); with reranker=True, embeddings and rerank instead
    tgi           m: /generate, /generate_stream, chat, completions
    tei           m: /embed and embeddings, or /rerank with reranker=True
    ollama        m:latest and embedder:latest, loaded; cold:latest, which joins engine.loaded once it is used
    llamacpp      m: /completion and the OpenAI and Anthropic routes; with reranker=True, embeddings and rerank instead
    kserve        sum (adds rows of 4 numbers): V1, V2 (metadata=False hides the inputs); m under /openai/v1
    triton        sum: V2, version 1, binary tensors; m: generate, generate_stream, and V2 on text_input
    caikit        m: generation; embedder: embedding, rerank, sentence-similarity

Options are the fields of `engine.Engine` (times in seconds), and `tls` (an SSLContext), `host`, `port` and `prefix`.
`server.engine` holds them and the counters; it and `server.faults` may be changed while the server runs.

The model has one token a word, and 3 more for a chat template. Told to "repeat", it echoes what follows the last colon.
It knows the capital of France, and calls a tool that the prompt mentions. Otherwise it says `natural_length` words that
depend on the prompt, fewer at a cap, more when the length is forced. With `reasoning`, 4 reasoning tokens come first.

A fault is `fault(request, answer) -> Response`, built from `faults.py`. An exception in one fails the test.

    request   method, path, headers (lower case), raw, json (always a dict; edit it before `answer`), engine,
              wait(seconds), cancellable (False: keep working after the client left)
    response  status, headers, and body (JSON value, str or bytes) or events (None unless streamed; a lazy iterator of
              dicts, "[DONE]" and raw bytes), frame (event to bytes)
    log       the requests, with status, prompt_tokens, output_tokens, client_left and finished (a threading.Event)

`MockGrpcServer` has the flavours triton, caikit (with reflection; `mm-model-id` picks the model) and tgis (`m`), and
takes the same options and faults. There `path` is `/service/Method`, `headers` is the metadata, and messages are dicts
(or raw bytes). A status is a `grpc.StatusCode` or its HTTP equivalent, and is logged by name; raising
`Refusal(status, details)` among the events fails a stream midway.
"""

from tests.mock.faults import (
    all_at_once,
    cut_after,
    drop,
    drop_events,
    edit_events,
    end_after,
    error,
    gzipped,
    hang,
    kill,
    on,
    stall_after,
)
from tests.mock.flavours import FLAVOURS
from tests.mock.grpc_server import MockGrpcServer
from tests.mock.messages import Refusal, Response
from tests.mock.server import MockServer

__all__ = [
    "FLAVOURS",
    "MockGrpcServer",
    "MockServer",
    "Refusal",
    "Response",
    "all_at_once",
    "cut_after",
    "drop",
    "drop_events",
    "edit_events",
    "end_after",
    "error",
    "gzipped",
    "hang",
    "kill",
    "on",
    "stall_after",
]
