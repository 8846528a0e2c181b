// Does tasks with Vercel's AI SDK: one line of output for each line of input. `tasks.py` describes and judges them.

import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

globalThis.AI_SDK_LOG_WARNINGS = false;

const TIMEOUT_MS = 240_000;
const place = z.object({ city: z.string() });
const MODELS = {
  "openai-chat": (settings, name) => createOpenAICompatible({ name: "server", ...settings })(name),
  "openai-responses": (settings, name) => createOpenAI(settings).responses(name),
  "anthropic-messages": (settings, name) => createAnthropic(settings)(name),
};

function tools(ran) {
  const recording = (description, inputSchema, result) =>
    tool({
      description,
      inputSchema,
      execute: async ({ city }) => {
        ran.push(city ?? "time");
        return result;
      },
    });
  return {
    get_weather: recording("Get the weather in a city.", place, "It is 18 degrees and sunny."),
    get_time: recording("Get the current time.", z.object({}), "It is noon."),
  };
}

async function run(task, ran) {
  const request = {
    model: MODELS[task.protocol]({ baseURL: `${task.url}/v1`, apiKey: task.key }, task.model),
    system: task.system,
    prompt: task.prompt,
    maxRetries: 0,
    abortSignal: AbortSignal.timeout(TIMEOUT_MS),
  };
  if (task.kind === "json_schema") {
    return (await generateText({ ...request, output: Output.object({ schema: place }) })).output.city;
  }
  const toolChoice = task.kind === "tool_choice" ? "required" : "auto";
  Object.assign(request, { tools: tools(ran), toolChoice, stopWhen: stepCountIs(task.rounds) });
  if (!task.stream) return (await generateText(request)).text;
  const result = streamText({ ...request, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  return await result.text;
}

process.on("unhandledRejection", console.error);
for await (const line of createInterface({ input: process.stdin })) {
  const ran = [];
  const outcome = await run(JSON.parse(line), ran).then(
    (text) => ({ text }),
    (error) => ({ error: `${error?.name ?? "Error"}: ${error?.message ?? error}`, status: error?.statusCode }),
  );
  console.log(JSON.stringify({ ...outcome, ran }));
}
