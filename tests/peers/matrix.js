// Uses every feature of a fixture server with an official TypeScript client.
// Arguments: the client (`v1`, `v2`, `sse`, `v1-stdio` or `v2-stdio`) and the URL. Environment: KEY, and for the stdio
// clients TOOLQUAY, the program to run. No one else may call `progress_then_ask` on that fixture meanwhile.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { answers, createClient, httpTransport, withKey } from "./sdk-client.js";

const [kind, url] = process.argv.slice(2);
const { KEY, TOOLQUAY } = process.env;
const isV1 = !kind.startsWith("v2");
const MODERN = "2026-07-28";

const http = () => httpTransport(isV1, url, KEY);
async function sse() {
  const { SSEClientTransport } = await import("@modelcontextprotocol/sdk/client/sse.js");
  return new SSEClientTransport(new URL(url), withKey(KEY));
}
async function stdio() {
  const { StdioClientTransport } = await import(
    isV1 ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio"
  );
  const env = { ...process.env, TOOLQUAY_KEY: KEY };
  return new StdioClientTransport({ command: TOOLQUAY, args: ["connect", url], env });
}

const tasks = isV1 ? null : new (await import("@modelcontextprotocol/client/ext/tasks")).TasksClientExtension();
const { client, callTool, names, onNotification } = await createClient(isV1, tasks && { extensions: [tasks] });
const transport = await { v1: http, v2: http, sse, "v1-stdio": stdio, "v2-stdio": stdio }[kind]();
await client.connect(transport);
if (!isV1) assert.equal(client.getNegotiatedProtocolVersion(), MODERN);

function textOf(result) {
  assert.ok(!result.isError, JSON.stringify(result));
  return result.content[0].text;
}
const call = async (name, args = {}, _meta) => textOf(await callTool({ name, arguments: args, _meta }));

// Collects the parameters of one kind of notification. The function that it returns waits for some of them.
function hear(kind) {
  const heard = [];
  onNotification(`notifications/${kind}`, ({ params }) => void heard.push(params));
  return async (count) => {
    for (const deadline = Date.now() + 10_000; heard.length < count; await sleep(10)) {
      assert.ok(Date.now() < deadline, `heard ${heard.length} of ${count} notifications/${kind}`);
    }
    return heard;
  };
}

async function legacyTask(params) {
  const messages = await Array.fromAsync(client.experimental.tasks.callToolStream(params));
  assert.ifError(messages.at(-1).error);
  assert.equal(messages[0].type, "taskCreated", "the tool is not offered as a task");
  return messages.at(-1).result;
}

async function modernTask(params) {
  const { kind, task } = await tasks.callTool(params);
  assert.equal(kind, "task");
  const answered = new Set();
  async function onUpdate({ inputRequests = {} }) {
    for (const [key, { method }] of Object.entries(inputRequests)) {
      if (answered.has(key)) continue;
      answered.add(key);
      await tasks.update(task.taskId, { [key]: answers[method] });
    }
  }
  const ended = await tasks.waitFor(task.taskId, { onUpdate, signal: AbortSignal.timeout(30_000) });
  assert.equal(ended.status, "completed", JSON.stringify(ended));
  return ended.result;
}

const listed = await names();
for (const name of ["echo", "echo_region", "progress_then_ask", "touch"]) assert.ok(listed.includes(name), name);
assert.equal(await call("echo", { text: "héllo 世界 🌍" }), "héllo 世界 🌍");
// The second has to be encoded to fit in a header.
for (const region of ["eu-west", "Zürich"]) assert.equal(await call("echo_region", { region }), region);

// Not through `onprogress`, which loses a step that is read together with the result.
const progress = hear("progress");
const starts = Number(await call("side_effects"));
assert.equal(await call("progress_then_ask", {}, { progressToken: "steps" }), "Hello, elicited name");
const steps = (await progress(2)).map((step) => `${step.progressToken} ${step.progress}`);
assert.deepEqual(steps, ["steps 1", "steps 2"]);
assert.equal(Number(await call("side_effects")), starts + 1);

assert.equal(await call("test_sampling", { prompt: "?" }), "LLM response: sampled text");

const logs = hear("message");
if (isV1) await client.setLoggingLevel("info");
await call("test_tool_with_logging", {}, isV1 ? undefined : { "io.modelcontextprotocol/logLevel": "info" });
const logged = (await logs(3)).map(({ data }) => data);
assert.deepEqual(logged, ["first", "second", "third"]);

assert.equal((await client.readResource({ uri: "test://static-text" })).contents[0].text, "static text");

const uri = "test://watched-resource";
const [updates, listChanges] = [hear("resources/updated"), hear("tools/list_changed")];
const listening = isV1 ? null : await client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] });
if (isV1) await client.subscribeResource({ uri });
await call("touch", { uri: "test://static-text" });
await call("touch", { uri });
assert.equal((await updates(1))[0].uri, uri);
const added = await call("test_trigger_tool_change");
await listChanges(1);
assert.ok((await names()).includes(added), "the list is stale after its change");
await (isV1 ? client.unsubscribeResource({ uri }) : listening.close());

const name = "test_prompt_with_arguments";
const { messages } = await client.getPrompt({ name, arguments: { arg1: "salt", arg2: "pepper" } });
assert.equal(messages[0].content.text, "salt and pepper");
const ref = { type: "ref/prompt", name };
const { completion } = await client.complete({ ref, argument: { name: "arg1", value: "par" } });
assert.deepEqual(completion.values, ["paris", "park"]);

const greeting = await (isV1 ? legacyTask : modernTask)({ name: "slow_greeting", arguments: {} });
assert.equal(textOf(greeting), "Hello, elicited name");

await transport.terminateSession?.();
await client.close();
console.log("ok");
