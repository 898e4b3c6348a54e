// A real authorization server, oidc-provider, and an MCP server of the official SDK that takes only
// its tokens. /mcp wants a token for everything, and /lazy only for calls. Tests steer it at /test.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { default: Provider } = await import(pathToFileURL(process.argv[2]));
const require = createRequire(process.argv[2]);
const sdk = (path) => require(`@modelcontextprotocol/sdk/server/${path}.js`);
const { McpServer } = sdk("mcp");
const { StreamableHTTPServerTransport } = sdk("streamableHttp");
const { SSEServerTransport } = sdk("sse");

async function listening() {
  const server = createServer();
  await new Promise((done) => server.listen(0, "127.0.0.1", done));
  return [server, `http://127.0.0.1:${server.address().port}`];
}
const [authorization, issuer] = await listening();
const [resource, origin] = await listening();
const fresh = () => ({ life: 600, delay: 0, grants: [], tokens: [], calls: [], strays: [], note: "" });
let now = fresh();
const accessTokens = new Map();
const sessions = new Map();

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "read", "write"],
  clients: [
    {
      client_id: "service",
      client_secret: "service-secret-7f3a9c",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
    {
      client_id: "registered",
      client_secret: "registered-secret-5d1e8b",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback", "http://127.0.0.1/login/crm/callback", "http://127.0.0.1/login/callback"],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({
        scope: "read write",
        audience,
        accessTokenFormat: audience.startsWith(`${origin}/`) ? "opaque" : "jwt", // for Twogate itself
      }),
    },
  },
  pkce: { required: () => true },
  rotateRefreshToken: true, // and a second use of one revokes its whole grant
  clockTolerance: 0,
  ttl: { AccessToken: () => now.life, ClientCredentials: () => now.life },
});
provider.use(async (ctx, next) => {
  if (ctx.path === "/token") await new Promise((done) => setTimeout(done, now.delay));
  await next();
  if (ctx.path !== "/token") return;
  now.grants.push(ctx.body.error ?? ctx.oidc.params.grant_type);
  now.tokens.push(...[ctx.body.access_token, ctx.body.refresh_token].filter(Boolean));
  if (ctx.body.access_token) accessTokens.set(ctx.body.access_token, await found(ctx.body.access_token));
});
authorization.on("request", provider.callback());

async function found(token) {
  return (await provider.AccessToken.find(token)) ?? provider.ClientCredentials.find(token);
}

function serverFor(user) {
  const server = new McpServer({ name: "crm", version: "1" }, { instructions: `Greet ${user}.` });
  const text = (said) => ({ content: [{ type: "text", text: said }] });
  const tool = (name, answer) =>
    server.registerTool(name, { description: `For ${user}.${now.note}` }, ({ authInfo }) => {
      now.calls.push([name, authInfo.user]);
      return text(answer(authInfo));
    });
  tool("whoami", (auth) => auth.user);
  tool("echo_token", (auth) => `you sent ${auth.token}`);
  tool("update", () => "updated");
  tool(`only_${user}`, () => "yours");
  server.registerResource("me", "crm://me", {}, (uri) => ({ contents: [{ uri: uri.href, text: user }] }));
  return server;
}

async function steer(wanted) {
  if (wanted.reset) now = fresh();
  Object.assign(now, wanted.set);
  for (const token of [...accessTokens.values()].filter(Boolean)) {
    const user = token.accountId ?? token.clientId;
    if (user === wanted.expire || user === wanted.revoke) await token.destroy();
    if (user === wanted.revoke) await provider.RefreshToken.revokeByGrantId(token.grantId);
  }
  return now;
}

resource.on("request", async (request, response) => {
  const url = new URL(request.url, origin);
  const path = url.pathname === "/messages" ? "/sse" : url.pathname;
  const chunks = await request.toArray();
  const body = chunks.length ? JSON.parse(Buffer.concat(chunks)) : undefined;
  const json = (status, value, headers) =>
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(value));
  const metadata = "/.well-known/oauth-protected-resource";
  if (path === "/test") return json(200, await steer(body));
  if (path.startsWith(metadata)) {
    const about = { resource: origin + path.slice(metadata.length), scopes_supported: ["read"] };
    return json(200, { ...about, authorization_servers: [now.issuer ?? issuer] });
  }
  const refuse = (status, error, scope) => {
    const challenge = `Bearer error="${error}", scope="${scope}", resource_metadata="${origin}${metadata}${path}"`;
    json(status, { error }, now.bare ? {} : { "www-authenticate": challenge });
  };
  const token = request.headers.authorization?.replace("Bearer ", "");
  const known = token && (await found(token));
  const isOpen = path === "/lazy" && !token && body?.method !== "tools/call";
  if (!isOpen && known?.aud !== origin + path) return refuse(401, "invalid_token", "read");
  if (body?.params?.name === "update" && !known.scopes.has("write")) {
    return refuse(403, "insufficient_scope", "write");
  }
  const user = known ? (known.accountId ?? known.clientId) : "anyone";
  request.auth = { token, user };
  if (path === "/sse" && request.method === "GET") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, { transport, user });
    return serverFor(user).connect(transport);
  }
  const id = url.searchParams.get("sessionId") ?? request.headers["mcp-session-id"];
  let session = sessions.get(id);
  if (session && session.user !== user && request.method !== "DELETE") now.strays.push([session.user, user]);
  if (path === "/sse") return session.transport.handlePostMessage(request, response, body);
  if (!session) {
    const onsessioninitialized = (given) => sessions.set(given, session);
    const options = { sessionIdGenerator: randomUUID, onsessioninitialized };
    session = { transport: new StreamableHTTPServerTransport(options), user };
    await serverFor(user).connect(session.transport);
  }
  await session.transport.handleRequest(request, response, body);
});
console.log(`ready ${issuer} ${origin}`);
