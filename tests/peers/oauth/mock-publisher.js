// A mock site that publishes a client's metadata document, and prints the document's URL.
// Arguments: its certificate chain, its key, and the client's redirect URI.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

const [chain, key, redirect] = process.argv.slice(2);
let url;

const server = createServer({ cert: readFileSync(chain), key: readFileSync(key) }, (_, response) => {
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({ client_id: url, client_name: "Published client", redirect_uris: [redirect] }));
});
server.listen(0, "127.0.0.1", () => console.log((url = `https://127.0.0.1:${server.address().port}/client.json`)));
process.stdin.on("end", () => process.exit()).resume();
