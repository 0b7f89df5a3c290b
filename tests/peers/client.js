// Drives real servers through the gateway with an official TypeScript client.
// Arguments: the SDK's major version, and the gateway's URL. Environment: KEY, and LIMITED_KEY,
// whose only scope is `tools:call:echo`.
import assert from "node:assert/strict";
import { createClient, httpTransport } from "./sdk-client.js";

const [major, base] = process.argv.slice(2);
const isV1 = major === "1";

async function connect(server, key) {
  const { client, callTool, names } = await createClient(isV1);
  const transport = await httpTransport(isV1, `${base}/${server}/mcp`, key);
  await client.connect(transport);
  const call = async (name, args, options) => {
    const result = await callTool({ name, arguments: args }, options);
    return JSON.stringify(result.content);
  };
  const close = () => transport.terminateSession().then(() => client.close());
  return { client, call, names, close };
}

const everything = await connect("everything", process.env.KEY);
assert.match(await everything.call("echo", { message: "héllo" }), /Echo: héllo/);
const steps = [];
const onprogress = ({ progress }) => steps.push(progress);
await everything.call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress });
assert.deepEqual(steps.slice(0, 2), [1, 2]);
assert.match(await everything.call("trigger-sampling-request", { prompt: "?" }), /sampled text/);
assert.match(await everything.call("trigger-elicitation-request", {}), /elicited name/);
assert.ok(!(await everything.names()).includes("get-roots-list"), "only a session's instance declares roots");

const { client } = everything;
const [resource] = (await client.listResources()).resources;
assert.equal((await client.readResource({ uri: resource.uri })).contents[0].uri, resource.uri);
assert.ok((await client.getPrompt({ name: "simple-prompt" })).messages.length > 0);
const ref = { type: "ref/prompt", name: "completable-prompt" };
const { completion } = await client.complete({ ref, argument: { name: "department", value: "Eng" } });
assert.deepEqual(completion.values, ["Engineering"]);
// 2026-07-28 has no ping.
if (isV1) await client.ping();
await everything.close();

const own = await connect("everything-per-session", process.env.KEY);
assert.match(await own.call("get-roots-list", {}), /a-root/);
await own.close();

const time = await connect("time", process.env.KEY);
const noon = { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Tokyo" };
assert.match(await time.call("convert_time", noon), /T21:00:00\+09:00/);
await time.close();

const limited = await connect("everything", process.env.LIMITED_KEY);
assert.deepEqual(await limited.names(), ["echo"]);
await assert.rejects(limited.call("get-env", {}), /tools:call:get-env/);
assert.match(await limited.call("echo", { message: "still here" }), /still here/);
await limited.close();

await assert.rejects(connect("everything", "wrong"));
console.log("ok");
