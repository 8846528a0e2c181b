"""vLLM's API server, with the scripted model in place of its engine core."""

import asyncio
import re
import traceback
from functools import partial
from types import SimpleNamespace

import numpy as np
import regex
import torch
import uvloop
from vllm.config.model import ModelConfig
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.launchers.api_server import entry
from vllm.model_executor.models import registry
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, EngineCoreRequest, FinishReason, async_llm
from vllm.v1.engine.core_client import _with_packed_prompt
from vllm.v1.metrics.stats import PrefillStats
from vllm.v1.outputs import LogprobsLists, LogprobsTensors
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.structured_output import StructuredOutputManager

from tests.real.front_ends.model import STEP_S, Sampling, ScriptedModel, logprobs
from tests.real.front_ends.request_bodies import current_schemas


class Grammar:
    def __init__(self, manager, core_request):
        self.manager, self.request = manager, Request.from_engine_core_request(core_request, None)
        manager.grammar_init(self.request)
        if isinstance(error := self.request.structured_output_request.grammar, Exception):
            raise error

    def mask(self):
        name = self.request.request_id
        return self.manager.grammar_bitmask({name: self.request}, [name], {})[0]

    def advance(self, token):
        self.request.append_output_token_ids(token)
        self.manager.accept_tokens(self.request, [token])


def _encode_with_mistral(tokenizer, text):
    """Mistral's tokenizer never reads a marker in text."""
    tekken, tokens = tokenizer.tokenizer, []
    for at, part in enumerate(re.split(r"(\[TOOL_CALLS\]|\[ARGS\]|</s>)", text)):
        tokens += [tekken.get_special_token(part)] if at % 2 else tekken.encode(part, False, False)
    return tokens


def _logprob_rows(tokens, count, of_tokens=None):
    """The columns of vLLM's tables, in which each row has the chosen token first."""
    rows = [logprobs(token, 1) + logprobs(token, count, of_tokens) for token in tokens]
    table = np.array(rows).reshape(len(tokens), 1 + len(of_tokens or range(count)), 2)
    return table[..., 0].astype(int), table[..., 1].astype(np.float32), np.ones(len(tokens), int)


class ScriptedCore:
    engine_ranks_managed = (0,)

    def __init__(self, family, vllm_config, renderer, **_):
        tokenizer = renderer.tokenizer
        encode = partial(tokenizer.encode, add_special_tokens=False)
        if vllm_config.model_config.tokenizer_mode == "mistral":
            encode = partial(_encode_with_mistral, tokenizer)
        self.model = ScriptedModel(family, encode, partial(tokenizer.decode, skip_special_tokens=False))
        self.context = vllm_config.model_config.max_model_len
        self.grammars = StructuredOutputManager(vllm_config)
        self.grammars._use_async_grammar_compilation = False
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_status = {"status": "healthy"}
        self.outputs, self.tasks = asyncio.Queue(), {}

    def __getattr__(self, name):
        """The rest of an engine's interface is about workers, caches and profilers, of which there are none."""
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: asyncio.sleep(0) if name.endswith("_async") else None

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def get_output_async(self):
        return await self.outputs.get()

    async def add_request_async(self, request):
        # As between processes, which is also what brings the sampling parameters' set of stop tokens up to date.
        request = MsgpackDecoder(EngineCoreRequest).decode(MsgpackEncoder().encode(_with_packed_prompt(request)))
        self.tasks[request.request_id] = asyncio.create_task(self._run(request))

    async def abort_requests_async(self, request_ids):
        for name in self.tasks.keys() & request_ids:
            self.tasks.pop(name).cancel()

    async def _run(self, request):
        try:
            for output in self._outputs(request):
                await asyncio.sleep(STEP_S)
                self.outputs.put_nowait(EngineCoreOutputs(outputs=[output]))
        except Exception:
            print("The scripted engine failed:", traceback.format_exc())
            failure = EngineCoreOutput(request.request_id, [], finish_reason=FinishReason.ERROR)
            self.outputs.put_nowait(EngineCoreOutputs(outputs=[failure]))
        finally:
            self.tasks.pop(request.request_id, None)

    def _outputs(self, core_request):
        params, prompt = core_request.sampling_params, [int(token) for token in core_request.prompt_token_ids]
        request = Request.from_engine_core_request(core_request, None)
        new_grammar = partial(Grammar, self.grammars, core_request) if request.use_structured_output else None
        sampling = Sampling(params.temperature, params.seed, params.min_tokens, params.logit_bias or {}, new_grammar)
        at_first = {"prefill_stats": PrefillStats(len(prompt), len(prompt))}
        if params.prompt_logprobs is not None:
            columns = _logprob_rows(prompt[1:], params.prompt_logprobs)
            at_first["new_prompt_logprobs_tensors"] = LogprobsTensors(*map(torch.from_numpy, columns))
        for token in self.model.tokens(prompt, current_schemas(), sampling):
            request.append_output_token_ids(token)
            is_last = check_stop(request, self.context)
            output = EngineCoreOutput(request.request_id, [token], stop_reason=request.stop_reason, **at_first)
            if params.num_logprobs is not None:
                columns = _logprob_rows([token], params.num_logprobs, params.logprob_token_ids)
                output.new_logprobs = LogprobsLists(*columns)
            output.finish_reason, at_first = request.get_finished_reason(), {}
            yield output
            if is_last:
                return


def serve(family, folder, flags):
    async_llm.EngineCoreClient.make_async_mp_client = staticmethod(partial(ScriptedCore, family))
    # No worker starts and no weights are loaded, so what prepares for them is left out.
    async_llm.Executor.get_class = staticmethod(lambda _: SimpleNamespace(supports_async_scheduling=lambda: False))
    CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)
    ModelConfig._verify_quantization = lambda self: None
    registry._run_in_subprocess = lambda inspect: inspect()
    # For each request vLLM compiles a pattern for every special token, and Mistral has more than the cache holds.
    regex._main._MAXCACHE = 5000
    defaults = ["--model", str(folder), "--max-model-len", "65536", "--enforce-eager", "--disable-uvicorn-access-log"]
    args = make_arg_parser(FlexibleArgumentParser()).parse_args([*defaults, *flags])
    validate_parsed_serve_args(args)
    uvloop.run(entry.run_server(args))
