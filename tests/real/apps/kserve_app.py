"""Two toy models on the real KServe model server (0.13.x and 0.21).

`sum`  predictive: takes rows of 4 numbers, returns each row's sum. It does no validation of its own.
`echo` OpenAI-style: fixed words, a 512-word context. Left out where KServe's OpenAI types don't import
       (0.21 needs vLLM for them). Its context check raises inside the generator when streaming,
       to show what KServe does with an error that comes after the headers.
"""

import time

import grpc
import numpy as np
import uvicorn

# KServe has no bind-address option (0.0.0.0 and [::] are hard-coded): force loopback.
_init = uvicorn.Config.__init__
uvicorn.Config.__init__ = lambda self, *a, **k: _init(self, *a, **{**k, "host": "127.0.0.1"})
_add = grpc.aio._server.Server.add_insecure_port
grpc.aio._server.Server.add_insecure_port = lambda self, addr: _add(self, "127.0.0.1:" + addr.rsplit(":", 1)[1])

import kserve  # noqa: E402
from kserve import InferOutput, InferRequest, InferResponse  # noqa: E402
from kserve.errors import InvalidInput  # noqa: E402


class Sum(kserve.Model):
    def __init__(self, name):
        super().__init__(name)
        self.ready = True

    def predict(self, payload, headers=None):
        weights = np.ones(4, np.float32)
        if isinstance(payload, InferRequest):
            y = (payload.inputs[0].as_numpy() @ weights).astype(np.float32)
            out = InferOutput("output-0", list(y.shape), "FP32", y.tolist())
            return InferResponse(payload.id or "1", self.name, [out])
        return {"predictions": (np.array(payload["instances"], np.float32) @ weights).tolist()}


models = [Sum("sum")]
try:
    from kserve.protocol.rest import openai
    from kserve.protocol.rest.openai import types
except ImportError as e:
    print("no OpenAI model:", e)
else:
    NEW = hasattr(openai, "OpenAIGenerativeModel")
    WORDS = ["Hello", " there", " friend", "."]

    class Echo(openai.OpenAIGenerativeModel if NEW else openai.OpenAIModel):
        async def create_completion(self, request, raw_request=None, context=None):
            p = request if NEW else request.params
            return self.answer(p, str(p.prompt), chat=False)

        async def create_chat_completion(self, request, raw_request=None, context=None):
            p = request if NEW else request.params
            return self.answer(p, str(p.messages), chat=True)

        def answer(self, p, prompt, chat):
            n = len(prompt.split())
            head = {"id": "cmpl-1", "created": int(time.time()), "model": self.name}

            def check():
                if n > 512:
                    raise InvalidInput(f"prompt of {n} tokens exceeds the context of 512")

            def part(text, finish):
                c = {"index": 0, "logprobs": None, "finish_reason": finish}
                if not chat:  # 0.13's Completion demands a finish_reason on every chunk
                    c["finish_reason"] = finish or (None if NEW else "length")
                    cls = types.CompletionChunk if NEW and p.stream else types.Completion
                    return cls, {**head, "object": "text_completion", "choices": [{**c, "text": text}]}
                m = {"role": "assistant", "content": text}
                if p.stream:
                    return types.ChatCompletionChunk, {
                        **head,
                        "object": "chat.completion.chunk",
                        "choices": [{**c, "delta": m}],
                    }
                return types.ChatCompletion, {**head, "object": "chat.completion", "choices": [{**c, "message": m}]}

            async def stream():
                check()
                for word in WORDS:
                    cls, d = part(word, "stop" if word == WORDS[-1] else None)
                    chunk = cls.model_validate(d)
                    yield f"data: {chunk.model_dump_json()}\n\n" if NEW else chunk
                if NEW:
                    yield "data: [DONE]\n\n"

            if p.stream:
                return stream()
            check()
            cls, d = part("".join(WORDS), "stop")
            return cls.model_validate(
                {**d, "usage": {"prompt_tokens": n, "completion_tokens": 4, "total_tokens": n + 4}}
            )

    models.append(Echo("echo"))

if __name__ == "__main__":
    kserve.ModelServer().start(models)
