// A mock identity provider. It prints its URL, and serves discovery and one signing key.
// `POST /sign` makes a JWT of the claims in its body, and `POST /rotate` replaces the key.
import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("rsa", { modulusLength: 2048 }) });
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
let key = newKey();
let issuer;

const routes = {
  "/.well-known/openid-configuration": () => JSON.stringify({ issuer, jwks_uri: `${issuer}/jwks` }),
  "/jwks": () => JSON.stringify({ keys: [{ ...key.publicKey.export({ format: "jwk" }), kid: key.kid }] }),
  "/rotate": () => void (key = newKey()),
  "/sign": async (request) => {
    const claims = { iss: issuer, exp: Math.floor(Date.now() / 1000) + 3600, ...(await json(request)) };
    const signed = `${encode({ alg: "RS256", kid: key.kid })}.${encode(claims)}`;
    return `${signed}.${sign("sha256", Buffer.from(signed), key.privateKey).toString("base64url")}`;
  },
};

const server = createServer(async (request, response) => response.end(await routes[request.url]?.(request)));
server.listen(0, "127.0.0.1", () => console.log((issuer = `http://127.0.0.1:${server.address().port}`)));
process.stdin.on("end", () => process.exit()).resume();
