// An official TypeScript client that is given only a URL, and calls a tool there.
// Arguments: the SDK's major version, the URL, and the scope of the first consent if that is to
// be narrower than the gateway suggests. It prints the scope of each token that it gets.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { promisify } from "node:util";
import { createClient, httpTransport } from "../sdk-client.js";

const [major, url, firstScope] = process.argv.slice(2);
const isV1 = major === "1";

const callback = createServer((_, response) => response.end("done")).listen(0, "127.0.0.1");
await once(callback.unref(), "listening");
const redirectUrl = `http://127.0.0.1:${callback.address().port}/callback`;

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "Test client", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  tokens: () => saved.tokens,
  saveTokens(tokens) {
    saved.tokens = tokens;
    console.log(tokens.scope);
  },
  async redirectToAuthorization(page) {
    if (firstScope && !saved.tokens) page.searchParams.set("scope", firstScope);
    const { stdout } = await promisify(execFile)("node", [`${import.meta.dirname}/person.js`, page.href]);
    saved.answer = new URL(stdout).searchParams;
  },
};

let transport;

// The SDK fails an action that needs consent, and leaves it to the application to try again.
async function withConsent(action) {
  saved.answer = undefined;
  try {
    return await action();
  } catch (error) {
    if (!saved.answer) throw error;
    await transport.finishAuth(isV1 ? saved.answer.get("code") : saved.answer);
    return action();
  }
}

const { client, callTool } = await withConsent(async () => {
  const own = await createClient(isV1);
  transport = await httpTransport(isV1, url, undefined, { authProvider });
  await own.client.connect(transport);
  return own;
});
const call = async (name) => (await callTool({ name, arguments: { text: "héllo" } })).structuredContent.value;
assert.equal(await call("echo"), "héllo");
assert.equal(await withConsent(() => call("secret")), "secret");
// A token that is refused makes it refresh.
saved.tokens.access_token += "x";
assert.equal(await call("echo"), "héllo");
await client.close();
