"""SGLang's HTTP server and detokenizer, with the scripted model in place of its scheduler."""

import asyncio
import time
import traceback
from array import array
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from unittest import mock

import torch
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject, create_grammar_backend
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.entrypoints import engine, http_server
from sglang.srt.managers import io_struct
from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.managers.incremental_detokenize import build_detokenize_header
from sglang.srt.managers.req import FINISH_ABORT, FINISH_LENGTH, Req
from sglang.srt.managers.utils import get_request_length_limits, validate_input_length
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving
from sglang.srt.server_args import PortArgs, prepare_server_args

from tests.real.front_ends.model import STEP_S, Sampling, ScriptedModel, logprobs
from tests.real.front_ends.request_bodies import current_schemas

_KV_TOKENS = 500_000


class RefusalError(Exception):
    pass


class Grammar:
    def __init__(self, manager, request, vocabulary_size):
        # The scheduler would park the request until its grammar is compiled.
        with mock.patch("sglang.srt.constrained.grammar_manager.move"):
            manager.process_req_with_grammar(request)
        if isinstance(request.grammar, Future):
            compiled = request.grammar.result()
            if isinstance(compiled, InvalidGrammarObject):
                raise RefusalError(f"Failed to compile {request.grammar_key[0]} grammar: {compiled.error_message}")
            manager.grammar_backend.set_cache(request.grammar_key, compiled.copy())
            manager.process_req_with_grammar(request)
        self.grammar, request.grammar = request.grammar, None
        self.bits = torch.empty((1, (vocabulary_size + 31) // 32), dtype=torch.int32)

    def mask(self):
        if self.grammar.is_terminated():
            return None
        self.grammar.fill_vocab_mask(self.bits.fill_(-1), 0)
        return self.bits.numpy()[0]

    def advance(self, token):
        self.grammar.accept_token(token)


def _logprob_columns(side, tokens, request):
    columns, asked = {}, request.logprob
    for kind, count, named in (("top", asked.top_logprobs_num, None), ("token_ids", 0, asked.token_ids_logprob)):
        rows = [logprobs(token, count, named) for token in tokens]
        columns[f"{side}_{kind}_logprobs_idx"] = [[[token for token, _ in row] for row in rows]]
        columns[f"{side}_{kind}_logprobs_val"] = [[[value for _, value in row] for row in rows]]
    chosen = [logprobs(token, 1)[0][1] for token in tokens]
    return columns | {f"{side}_token_logprobs_idx": [tokens], f"{side}_token_logprobs_val": [chosen]}


class ScriptedScheduler:
    def __init__(self, family, front, args, ports):
        self.front, self.tasks = front, {}
        self.config, self.tokenizer = front.model_config, front.tokenizer
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        self.model = ScriptedModel(family, encode, self.tokenizer.decode)
        self.longest_request, self.longest_prompt = get_request_length_limits(
            self.config.context_len, _KV_TOKENS, dllm_block_size=0, num_reserved_tokens=0
        )
        with mock.patch.object(DetokenizerManager, "init_ipc_channels"):
            self.detokenizer = DetokenizerManager(args, ports)
        self.thought_end = self.thought_lookahead = None
        if parser := get_serving().reasoning_parser:
            detector = ReasoningParser(model_type=parser, stream_reasoning=False, tokenizer=self.tokenizer).detector
            self.thought_end = detector.get_think_end_token_ids(self.tokenizer)
            self.thought_lookahead = detector.get_think_end_lookahead_id(self.tokenizer)
        self.grammars = GrammarManager.__new__(GrammarManager)
        self.grammars.scheduler, self.grammars.grammar_queue = SimpleNamespace(model_config=self.config), None
        self.grammars.grammar_backend = create_grammar_backend(
            args, self.tokenizer, self.config.vocab_size, self.config.hf_eos_token_id, self.thought_end
        )

    def dispatch(self, message):
        if isinstance(message, io_struct.BatchTokenizedGenerateReqInput):
            for each in message:
                self.dispatch(each)
        elif isinstance(message, io_struct.TokenizedGenerateReqInput):
            self.tasks[message.rid] = asyncio.create_task(self._run(message))
        elif isinstance(message, io_struct.AbortReq) and message.rid in self.tasks:
            self.tasks.pop(message.rid).cancel()
            asyncio.get_running_loop().call_soon(self.front._handle_abort_req, message)
        sent = asyncio.get_running_loop().create_future()
        sent.set_result(None)
        return sent

    async def _run(self, message):
        request = Req(
            message.rid,
            "",
            array("q", message.input_ids),
            message.sampling_params,
            return_logprob=message.return_logprob,
            top_logprobs_num=message.top_logprobs_num,
            token_ids_logprob=message.token_ids_logprob,
            stream=message.stream,
            require_reasoning=message.require_reasoning,
            eos_token_ids=self.config.hf_eos_token_id,
            vocab_size=self.config.vocab_size,
        )
        request.tokenizer, request.logprob_start_len = self.tokenizer, message.logprob_start_len
        try:
            await self._decode(request)
        except RefusalError as error:
            request.finished_reason = FINISH_ABORT(str(error), HTTPStatus.BAD_REQUEST, "BadRequestError")
            await self._send(request)
        except Exception:
            print("The scripted engine failed:", traceback.format_exc())
            request.finished_reason = FINISH_ABORT("The scripted engine failed.", HTTPStatus.INTERNAL_SERVER_ERROR)
            await self._send(request)
        finally:
            self.tasks.pop(message.rid, None)

    async def _decode(self, request):
        truncates, params = get_serving().allow_auto_truncate, request.sampling_params
        if problem := validate_input_length(request, self.longest_prompt, truncates, is_multimodal=False):
            raise RefusalError(problem)
        room = self.longest_request - len(request.origin_input_ids)
        params.max_new_tokens = room if params.max_new_tokens is None else min(params.max_new_tokens, room)
        has_grammar = params.json_schema or params.regex or params.ebnf or params.structural_tag
        new_grammar = partial(Grammar, self.grammars, request, self.config.vocab_size) if has_grammar else None
        temperature = 0 if params.top_k == 1 else params.temperature  # SGLang spells greedy decoding this way.
        sampling = Sampling(
            temperature, params.sampling_seed, params.min_new_tokens, params.logit_bias or {}, new_grammar
        )
        for token in self.model.tokens(list(request.origin_input_ids), current_schemas(), sampling):
            await asyncio.sleep(STEP_S)
            if params.max_new_tokens == 0:
                request.finished_reason = FINISH_LENGTH(length=0)
                await self._send(request, scored=[token])
                return
            request.output_ids.append(token)
            if request.require_reasoning and self.thought_end:
                request.update_reasoning_tokens(token, self.thought_end, self.thought_lookahead)
            request.update_finish_state()
            if request.finished():
                await self._send(request)
                return
            if request.stream and not request.check_match_stop_str_prefix():
                await self._send(request)

    async def _send(self, request, scored=None):
        is_first, tokens = request.send_token_offset == 0, list(request.output_ids[request.send_token_offset :])
        request.send_token_offset = len(request.output_ids)
        stats = dict.fromkeys(("cached_tokens", "retraction_count", "image_tokens", "audio_tokens", "video_tokens"), 0)
        stats |= {"prompt_tokens": len(request.origin_input_ids), "cached_tokens_details": None, "time_stats": None}
        fields = dict.fromkeys(io_struct.BatchTokenIDOutput.__struct_fields__) | {
            "rids": [request.rid],
            "finished_reasons": [request.finished_reason and request.finished_reason.to_json()],
            "output_ids_flat": array("q", tokens),
            "output_ids_offsets": [0, len(tokens)],
            "detokenize_headers": [build_detokenize_header(request) if is_first else None],
            "completion_tokens": [len(request.output_ids)],
            "reasoning_tokens": [request.reasoning_tokens],
            "request_stats": [io_struct.RequestOutputStats(**stats)],
        }
        if request.return_logprob:
            is_echoed = is_first and request.logprob_start_len >= 0
            prompt = list(request.origin_input_ids[request.logprob_start_len :]) if is_echoed else []
            fields |= _logprob_columns("input", prompt, request) | _logprob_columns("output", scored or tokens, request)
        output = self.detokenizer.handle_batch_token_id_out(io_struct.BatchTokenIDOutput(**fields))
        await self.front._handle_batch_output(output)
        self.front.last_receive_tstamp = time.time()


def serve(family, folder, flags):
    defaults = ["--model-path", str(folder), "--context-length", "65536", "--device", "cpu", "--skip-server-warmup"]
    args = prepare_server_args([*defaults, "--log-level-http", "warning", *flags])
    engine.configure_logger(args)
    args.resolve_once()
    engine.resolve_auto_parsers(args)
    engine.publish(args, role="tokenizer")
    ports = PortArgs.init_new(args)
    front, templates = engine.init_tokenizer_manager(args, ports)
    scheduler = ScriptedScheduler(family, front, args, ports)
    front.max_req_len, front.max_req_input_len = scheduler.longest_request, scheduler.longest_prompt
    front._dispatch_to_scheduler = scheduler.dispatch
    front.get_internal_state = partial(asyncio.sleep, 0, [{}])
    limits = {"max_req_len": front.max_req_len, "max_req_input_len": front.max_req_input_len}
    facts = {"status": "ready", "max_total_num_tokens": _KV_TOKENS, **limits}
    http_server._setup_and_run_http_server(args, front, templates, ports, [facts], None)
