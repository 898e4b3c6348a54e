// A real OIDC provider on loopback. Each client gets JWTs that name its groups, or hold its claims.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const { default: Provider } = await import(pathToFileURL(process.argv[2]));
const groups = JSON.parse(process.argv[3]);
const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: Object.keys(groups).map((name) => ({
    client_id: name,
    client_secret: "secret",
    grant_types: ["client_credentials"],
    redirect_uris: [],
    response_types: [],
  })),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_, { clientId }) =>
    Array.isArray(groups[clientId]) ? { realm: { groups: groups[clientId] } } : groups[clientId],
  formats: {
    customizers: {
      jwt: (_, token, jwt) => {
        if (token.clientId === "late") jwt.payload.exp -= 7200;
        if (token.clientId === "brief") jwt.payload.exp = jwt.payload.iat + 2;
      },
    },
  },
  ttl: { ClientCredentials: 600 },
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
