// A fake stdio MCP server that misbehaves on request, in the ways that real ones do.
// Environment: SILENT_MS delays the handshake; PAGED lists 54 long-winded tools in pages of 50;
// ERA is `modern` or `dual` for a server of 2026-07-28; DISCOVER is `ignore`, `die` or `die-later`,
// for a legacy one that does not answer what it does not know; LIST_MS delays lists and reads;
// REFUSALS is how many handshakes it refuses at first, and then as many lists.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const instance = randomUUID();
const received = [];
const held = [];
const questions = new Map();
const extraTools = [];
let hello;
let isModern = false;
let subscription;
const refusals = { handshakes: Number(process.env.REFUSALS ?? 0), lists: Number(process.env.REFUSALS ?? 0) };

const print = (bytes) => process.stdout.write(bytes);
const line = (message) => JSON.stringify({ ...message, jsonrpc: "2.0" }) + "\n";
const send = (message) => print(line(message));
const notify = (method, params) => send({ method: `notifications/${method}`, params });
const announce = (method, params) => {
  const _meta = isModern ? { "io.modelcontextprotocol/subscriptionId": subscription } : undefined;
  return notify(method, { ...params, _meta });
};
const refuse = (code, message, data) => {
  throw Object.assign(new Error(message), { code, data });
};
const value = (data) => ({ content: [], structuredContent: { value: data } });
const progress = ({ params }, message) => {
  const progressToken = params._meta?.progressToken;
  if (progressToken !== undefined) notify("progress", { progressToken, progress: 1, message });
};
const attempt = (action) => {
  try {
    return value({ ok: action() ?? true });
  } catch (error) {
    return value({ error: error.code });
  }
};

// A tool that returns nothing has written its own reply, or never will.
const tools = {
  echo: ({ text }) => value(text),
  secret: () => value("secret"),
  about: () => value({ instance, hello, env: process.env, cwd: process.cwd(), parent: process.ppid, held: held.length }),
  received: () => value(received),
  // Replies once `release` is called.
  hold: async ({ text, logBytes }, request) => {
    if (logBytes) notify("message", { level: "info", data: "x".repeat(logBytes) });
    progress(request, text);
    await new Promise((resolve) => held.push(resolve));
    return value(text);
  },
  release: () => value(held.splice(0).reverse().map((resolve) => resolve()).length),
  tick: async ({ times, ms }, request) => {
    for (let turn = 0; turn < times; turn++) {
      await sleep(ms);
      progress(request, "tick");
    }
    return value("done");
  },
  log: ({ level, data, afterReply }, { id }) => {
    if (!afterReply) return value(notify("message", { level, data }) && "logged");
    send({ id, result: value("logged") });
    notify("message", { level, data });
  },
  flood: async ({ times }, request) => {
    for (let turn = 0; turn < times; turn++) progress(request, "x".repeat(1 << 16));
    await new Promise((resolve) => print("", resolve));
    return value("flooded");
  },
  ask: async ({ method }, { params }) => {
    if (isModern) {
      const inputRequests = { only: { method, params: { message: "?" } } };
      return params.inputResponses ? value(params) : { resultType: "input_required", inputRequests, requestState: "own" };
    }
    const id = `question-${received.length}`;
    send({ id, method, params: { message: "?" } });
    return value(await new Promise((resolve) => questions.set(id, resolve)));
  },
  askAndMoveOn: async ({ again }) => {
    send({ id: "unanswered", method: "elicitation/create", params: { message: "?" } });
    await new Promise((resolve) => held.push(resolve));
    if (again) send({ id: "second", method: "elicitation/create", params: { message: "?" } });
    return again ? undefined : value("moved on");
  },
  endSubscription: () => value(send({ id: subscription, result: { resultType: "complete" } })),
  insist: () => ({ resultType: "input_required", requestState: "again", inputRequests: { again: { method: "roots/list" } } }),
  refuse: ({ code, data }) => refuse(code, "refused", data),
  update: ({ uri }) => value(announce("resources/updated", { uri }) && "updated"),
  addTool: ({ name }) => value(extraTools.push(name) && announce("tools/list_changed")),
  die: ({ status }) => process.exit(status),
  closeOutput: () => void (fs.closeSync(1), setInterval(() => {}, 1000)),
  stopReading: ({ ms }) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    return value("back");
  },
  large: ({ bytes, idFirst }, { id }) => {
    const result = value("é".repeat(bytes / 2));
    send(idFirst ? { id, result } : { result, id });
  },
  verbatim: ({ result }, { id }) => void print(`{"jsonrpc":"2.0","id":${id},"result":${result}}\n`),
  split: async (_, { id }) => {
    const bytes = Buffer.from(line({ id, result: value("a€b") }));
    const middle = bytes.indexOf("€") + 1;
    print(bytes.subarray(0, middle));
    await sleep(100);
    print(bytes.subarray(middle));
  },
  noise: (_, { id }) => {
    print(`between replies\n{"id":${id},"level":30,"msg":"a JSON log"}\n`);
    process.stderr.write("\x1b[31mon stderr\x1b[0m\n");
    return value("quiet");
  },
  // Leaves the process group and ignores SIGTERM, as the worst daemons do.
  daemon: ({ marker }) => {
    const script = `trap '' TERM; while :; do sleep 1; done`;
    spawn("sh", ["-c", script, marker], { detached: true, stdio: "ignore" }).unref();
    return value("spawned");
  },
  read: ({ path }) => attempt(() => fs.readFileSync(path, "utf8")),
  list: ({ path }) => attempt(() => fs.readdirSync(path)),
  write: ({ path, text }) => attempt(() => fs.writeFileSync(path, text)),
};

function listTools(cursor) {
  if (refusals.lists-- > 0) refuse(-32603, "still starting");
  const paged = Array.from({ length: 54 }, (_, number) => `tool${number}`);
  const names = process.env.PAGED ? paged : [...Object.keys(tools), ...extraTools];
  const description = "x".repeat(process.env.PAGED ? 6000 : 1);
  const start = Number(cursor ?? 0);
  const page = names.slice(start, start + 50).map((name) => ({ name, description, inputSchema: { type: "object" } }));
  return { tools: page, nextCursor: start + 50 < names.length ? String(start + 50) : undefined };
}

const capabilities = { tools: { listChanged: true }, prompts: {}, resources: { subscribe: true }, logging: {} };
const extensions = { "io.modelcontextprotocol/tasks": {} };
const methods = {
  initialize: async ({ params }) => {
    if (isModern || process.env.ERA === "modern") refuse(-32022, "use 2026-07-28");
    if (refusals.handshakes-- > 0) refuse(-32603, "still starting");
    if (hello) throw new Error("a second handshake");
    hello = params;
    await sleep(Number(process.env.SILENT_MS ?? 0));
    return { protocolVersion: params.protocolVersion, capabilities, serverInfo: { name: "fake", version: "1" } };
  },
  "server/discover": async () => {
    if (process.env.DISCOVER === "die") process.exit(1);
    if (process.env.DISCOVER === "die-later") process.stdin.once("data", () => process.exit(1));
    if (process.env.DISCOVER === "die-later") methods.initialize = () => {};
    if (process.env.DISCOVER) return;
    if (!process.env.ERA) refuse(-32601, "unknown method");
    isModern = true;
    return { supportedVersions: ["2026-07-28"], capabilities: { ...capabilities, extensions } };
  },
  "subscriptions/listen": ({ id, params: { notifications } }) => {
    subscription = id;
    announce("subscriptions/acknowledged", { notifications });
  },
  "tools/list": ({ params }) => sleep(Number(process.env.LIST_MS ?? 0), listTools(params?.cursor)),
  // The number in a URI is its lifetime.
  "resources/read": ({ params: { uri } }) => {
    if (uri.endsWith("absent")) refuse(isModern ? -32602 : -32002, "no such resource", { uri });
    const hints = isModern ? { ttlMs: Number(/\d*$/.exec(uri)[0]), cacheScope: "private" } : {};
    return sleep(Number(process.env.LIST_MS ?? 0), { contents: [{ uri, text: randomUUID() }], ...hints });
  },
  "tools/call": (request) => tools[request.params.name](request.params.arguments ?? {}, request),
  "prompts/list": () => ({ prompts: [{ name: "greet" }, { name: "private" }] }),
  "resources/list": () => ({ resources: [{ uri: "file:///docs/a" }, { uri: "file:///etc/b" }] }),
  "resources/templates/list": () => ({
    resourceTemplates: [{ uriTemplate: "file:///{path}" }, { uriTemplate: "db://{table}" }],
  }),
};

print("before the handshake\n");
createInterface({ input: process.stdin }).on("line", async (text) => {
  const message = JSON.parse(text);
  received.push(text.slice(0, 1000));
  const { id, method } = message;
  if (method === undefined) return questions.get(id)?.(message);
  if (id === undefined) return;
  try {
    const result = await (methods[method] ?? (() => ({})))(message);
    if (result) send({ result: isModern ? { resultType: "complete", ...result } : result, id });
  } catch (error) {
    send({ id, error: { code: error.code ?? -32603, message: error.message, data: error.data } });
  }
}).on("close", () => process.exit(0));
