// Runs one case over HTTP/2 against a gateway that serves the fake server.
// Arguments: the case, and the gateway's URL. Environment: KEY; LIMITED_KEY, which may call only
// `echo` and `about`; and GATEWAY_PID.
import assert from "node:assert/strict";
import { once } from "node:events";
import { constants } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { Caller, connect, message } from "./client.js";

const [name, url] = process.argv.slice(2);
const { KEY, LIMITED_KEY, GATEWAY_PID } = process.env;
setTimeout(() => assert.fail("the case never ended"), 120_000);

const connection = await connect(url);
const legacy = await new Caller(connection, KEY).initialize();
const modern = new Caller(connection, KEY);
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const eventually = async (holds) => {
  while (!(await holds())) await sleep(50);
};

const cases = {
  async calls() {
    const large = Array.from({ length: 500_000 }, (_, number) => number).join("é");
    for (const caller of [legacy, modern]) {
      await caller.works();
      assert.ok((await caller.call("echo", { text: large }).value()) === large);
      const held = await caller.hold("held");
      await held.until("notifications/progress");
      await caller.call("release").value();
      assert.equal(await held.value(), "held");
    }
    // More than may be open at once, and more bytes than may be left with the connection.
    await times(300, async (index) => {
      const text = `${index},`.repeat(2000);
      assert.equal(await legacy.call("echo", { text }).value(), text);
    });
    const stream = legacy.listen();
    assert.equal((await stream.head)["content-type"], "text/event-stream");
    await legacy.call("addTool", { name: "new" }).value();
    await stream.until("list_changed");
    assert.equal((await legacy.send("", { ":method": "DELETE" }).head)[":status"], 200);
    await stream.text();
    await legacy.call("echo").refused(404, /session/);
  },

  async refusals() {
    const stranger = new Caller(connection, "wrong").call("echo");
    await stranger.refused(401, /key/);
    assert.match((await stranger.head)["www-authenticate"], /Bearer/);
    const limited = await new Caller(connection, LIMITED_KEY).initialize();
    assert.match((await limited.call("secret").reply()).error.message, /tools:call:secret/);
    await legacy.call("echo", {}, { ":authority": "evil.test" }).refused(403, /Host/);
    await legacy.call("echo", {}, { ":authority": "localhost", host: "evil.test" }).refused(400, /:authority/);
    await legacy.call("echo", {}, { origin: "https://evil.test" }).refused(403, /Origin/);
    await legacy.call("echo", {}, { "x-api-key": [KEY, KEY] }).refused(400, /two x-api-key/);
    await legacy.send("{").refused(400, /JSON/);
    const put = legacy.send("", { ":method": "PUT" });
    assert.equal((await put.head).allow, "GET, POST, DELETE");
    const asking = { ":method": "OPTIONS", origin: "https://app.test", "access-control-request-headers": "a" };
    const leave = await legacy.send("", asking).head;
    assert.equal(leave["access-control-allow-origin"], "https://app.test");
    assert.equal(leave["access-control-allow-headers"], "a");
    const health = legacy.send("", { ":method": "HEAD", ":path": "/healthz" });
    assert.deepEqual([(await health.head)["content-length"], await health.text()], ["15", ""]);
    const byHost = legacy.call("echo", { text: "by host" }, { ":authority": "fake.localhost", ":path": "/mcp" });
    assert.equal(await byHost.value(), "by host");
  },

  async twoKeys() {
    const callers = [legacy, await new Caller(connection, LIMITED_KEY).initialize()];
    const instance = async (index) => (await callers[index % 2].call("about").value()).instance;
    const instances = await times(2, instance);
    assert.notEqual(...instances);
    await times(100, async (index) => {
      const caller = callers[index % 2];
      assert.equal(await instance(index), instances[index % 2]);
      assert.equal(await caller.call("echo", { text: index }).value(), index);
      assert.equal("result" in (await caller.call("secret").reply()), caller === legacy);
    });
    await callers[1].call("echo", {}, { "mcp-session-id": legacy.headers["mcp-session-id"] }).refused(404, /session/);
  },

  async hangUp() {
    const cancelled = async () =>
      (await modern.call("received").value()).filter((line) => line.includes("cancelled")).length;
    const [kept, reset] = [await modern.hold("kept"), await modern.hold("reset")];
    reset.stream.close(constants.NGHTTP2_CANCEL);
    await eventually(async () => (await cancelled()) === 1);
    const other = await connect(url);
    await new Caller(other, KEY).hold("lost");
    other.destroy();
    await eventually(async () => (await cancelled()) === 2);
    await modern.call("release").value();
    assert.equal(await kept.value(), "kept");
  },

  async sizes() {
    assert.equal(connection.remoteSettings.maxConcurrentStreams, 128);
    await legacy.send(undefined, { "content-length": 1_000_001 }).refused(413, /1000000 bytes/);
    await legacy.call("echo", { text: "x".repeat(900_000) }).refused(503, /--max-buffer-bytes/);
    await legacy.call("large", { bytes: 900_000 }).refused(503, /--max-buffer-bytes/);
    assert.equal((await legacy.call("echo", {}, { long: "x".repeat(5000) }).head)[":status"], 431);
    await legacy.works();
  },

  async unsized() {
    await legacy.call("echo", { text: "x".repeat(100_000) }).refused(413, /50000 bytes/);
    const many = Object.fromEntries(Array.from({ length: 130 }, (_, index) => [`h${index}`, "x"]));
    await legacy.call("echo", {}, many).refused(431, /128 headers/);
    await legacy.works();
  },

  // The connection has one of four seats.
  async seats() {
    const held = [await modern.hold(0), await modern.hold(1), await modern.hold(2)];
    await modern.call("echo").refused(503, /--max-connections/);
    held.pop().stream.close(constants.NGHTTP2_CANCEL);
    await eventually(async () => (await modern.call("release").reply()).result);
    assert.deepEqual(await Promise.all(held.map((own) => own.value())), [0, 1]);
  },

  async stalls() {
    const held = await legacy.hold("patient");
    const unread = legacy.call("large", { bytes: 4_000_000 });
    const unsent = legacy.send();
    unsent.stream.write(message("ping").slice(0, 5));
    await unread.head;
    await legacy.works();
    await unsent.refused(408, /too slowly/);
    await eventually(() => unread.stream.rstCode === constants.NGHTTP2_CANCEL);
    await legacy.call("release").value();
    assert.equal(await held.value(), "patient");
  },

  async idle() {
    const closed = once(connection, "close");
    assert.equal((await once(connection, "goaway"))[0], constants.NGHTTP2_NO_ERROR);
    await closed;
  },

  async comments() {
    const stream = legacy.listen();
    await stream.until(":");
    await stream.until(":");
  },

  async drain() {
    const [idle, stream] = [await connect(url), legacy.listen()];
    await stream.head;
    // Its body is the last to go, so it is under way for as long as need be.
    const unsent = legacy.send();
    await legacy.works();
    const sentAway = Promise.all([connection, idle].map((own) => once(own, "goaway")));
    const closed = Promise.all([connection, idle].map((own) => once(own, "close")));
    process.kill(Number(GATEWAY_PID), "SIGTERM");
    for (const [code] of await sentAway) assert.equal(code, constants.NGHTTP2_NO_ERROR);
    await stream.text();
    unsent.stream.end(message("tools/call", { name: "large", arguments: { bytes: 2_000_000 } }));
    assert.equal((await unsent.value()).length, 1_000_000);
    await closed;
  },
};

await cases[name]();
console.log("ok");
process.exit();
