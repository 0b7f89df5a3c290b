// A minimal MCP client on Node's HTTP/2. Every id is 1.
import assert from "node:assert/strict";
import { once } from "node:events";
import http2 from "node:http2";

export async function connect(url) {
  const connection = http2.connect(url, { maxSessionMemory: 1000 });
  await once(connection, "remoteSettings");
  return connection;
}

// A request under way. Nothing of its body is read until it is asked for.
export class Exchange {
  constructor(connection, headers, body) {
    this.stream = connection.request(headers, { endStream: false }).setEncoding("utf8");
    // A reset shows in `rstCode`.
    this.stream.on("error", () => {});
    this.head = new Promise((resolve) => this.stream.once("response", resolve));
    if (body !== undefined) this.stream.end(body);
  }

  async text() {
    let text = "";
    for await (const chunk of this.stream) text += chunk;
    return text;
  }

  // Reads on until `part` has come.
  async until(part) {
    let text = "";
    for await (const chunk of this.stream.iterator({ destroyOnReturn: false })) {
      if ((text += chunk).includes(part)) return;
    }
    assert.fail(`the stream ended without ${part}: ${text}`);
  }

  // The body, or the last event.
  async reply() {
    const text = await this.text();
    const isStream = (await this.head)["content-type"] === "text/event-stream";
    return JSON.parse(isStream ? text.split("data: ").at(-1) : text);
  }

  async value() {
    const reply = await this.reply();
    assert.ok(reply.result, JSON.stringify(reply));
    return reply.result.structuredContent.value;
  }

  async refused(status, cause) {
    assert.equal((await this.head)[":status"], status);
    assert.match((await this.reply()).error.message, cause);
  }
}

export const message = (method, params) => JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });

export class Caller {
  constructor(connection, key) {
    this.connection = connection;
    this.headers = {
      ":method": "POST",
      ":path": "/fake/mcp",
      authorization: `Bearer ${key}`,
      "content-type": "application/json",
    };
  }

  async initialize() {
    const hello = this.send(message("initialize", { protocolVersion: "2025-06-18", capabilities: {} }));
    this.headers["mcp-session-id"] = (await hello.head)["mcp-session-id"];
    assert.ok((await hello.reply()).result);
    const note = this.send(JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" }));
    assert.deepEqual([(await note.head)[":status"], await note.text()], [202, ""]);
    return this;
  }

  // Without a body the request stays open.
  send(body, headers) {
    return new Exchange(this.connection, { ...this.headers, ...headers }, body);
  }

  listen() {
    return this.send("", { ":method": "GET" });
  }

  // It is stateless unless it has shaken hands.
  call(name, args, headers) {
    const _meta = { progressToken: "t" };
    if (!this.headers["mcp-session-id"]) {
      _meta["io.modelcontextprotocol/protocolVersion"] = "2026-07-28";
      _meta["io.modelcontextprotocol/clientCapabilities"] = {};
      headers = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name, ...headers };
    }
    return this.send(message("tools/call", { name, arguments: args, _meta }), headers);
  }

  // Returns once the server has the call.
  async hold(text) {
    const held = this.call("hold", { text });
    await held.head;
    return held;
  }

  async works() {
    assert.equal(await this.call("echo", { text: "alive" }).value(), "alive");
  }
}
