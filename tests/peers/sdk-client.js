// An official TypeScript client that gives fixed answers to whatever a server asks.
import * as types from "@modelcontextprotocol/sdk/types.js";

export const answers = {
  "sampling/createMessage": { role: "assistant", model: "fake", content: { type: "text", text: "sampled text" } },
  "elicitation/create": { action: "accept", content: { name: "elicited name" } },
  "roots/list": { roots: [{ uri: "file:///a-root", name: "a root" }] },
};

const schemas = [...types.ServerRequestSchema.options, ...types.ServerNotificationSchema.options];

// Hides how the SDK's major versions differ. `options` go to the client's constructor.
export async function createClient(isV1, options) {
  const { Client } = await import(isV1 ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
  const capabilities = { sampling: {}, elicitation: {}, roots: {} };
  const info = { name: "test", version: "1" };
  const client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" }, ...options });
  const key = (method) => (isV1 ? schemas.find(({ shape }) => shape.method.value === method) : method);
  for (const [method, answer] of Object.entries(answers)) client.setRequestHandler(key(method), () => answer);
  return {
    client,
    callTool: (params, options) => client.callTool(params, ...(isV1 ? [undefined, options] : [options])),
    names: async () => (await client.listTools()).tools.map((tool) => tool.name),
    onNotification: (method, handler) => client.setNotificationHandler(key(method), handler),
  };
}

export const withKey = (key) => ({ requestInit: { headers: { Authorization: `Bearer ${key}` } } });

export async function httpTransport(isV1, url, key, options = withKey(key)) {
  const { StreamableHTTPClientTransport } = await import(
    isV1 ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client"
  );
  return new StreamableHTTPClientTransport(new URL(url), options);
}
