# Uses every config key. A name that the user chooses is NAME, with a number if there are several.
$schema: schema.json
version: 1
workspace: .
mode: enforce
policy:
  packs: [coding]
  paths: [.]
  default: ask
  disable: [docker]
  opa: {url: "http://127.0.0.1:8181", token: token, push: true, insecure: false}
secrets: [prod.key]
builtin_tools: [read_file]
mcpServers:
  NAME:
    command: python
    args: [orders.py]
    env: {CI: "1"}
    envFile: orders.vars
    cwd: .
    profile: workspace
    era: auto
    shared: false
    idempotent: [lookup]
    tools: [lookup]
    excludeTools: [refund]
    prefix: orders_
    strict_arguments: true
    arguments: {lookup: {path: read}}
    disabled: false
  NAME2: {url: "https://example.com/mcp", headers: {X-Team: a}}
  # As other agents spell it.
  NAME3:
    httpUrl: https://example.com/mcp
    http_headers: {X-Team: a}
    type: http
    transport: http
    transportType: http
    includeTools: [lookup]
    disabledTools: [refund]
    enabled: true
    timeout: 60
    name: orders
    description: Orders
    watchPaths: [.]
    dev: {watch: src}
    gallery: true
    version: 1.0.0
    autoApprove: [lookup]
    alwaysAllow: [lookup]
    trust: true
  NAME4: {serverUrl: "https://example.com/mcp", auth: {CLIENT_ID: a, CLIENT_SECRET: b, scopes: [c]}}
  NAME7:
    url: https://example.com/mcp
    oauth:
      client_id: a
      client_secret: b
      scopes: [c]
      grant: client_credentials
      issuer: https://example.com
      resource: https://example.com/mcp
      audience: d
      redirect_uri: http://localhost:7777/callback
      callback_port: 7777
      authorization_url: https://example.com/authorize
      token_url: https://example.com/token
  NAME8:
    url: https://example.com/mcp
    oauth:
      enabled: true
      clientId: a
      clientSecret: b
      scope: c
      grant_type: authorization_code
      authServerMetadataUrl: https://example.com/.well-known/openid-configuration
      audiences: [d]
      redirectUri: http://localhost:7777/callback
      callbackPort: 7777
      authorizationUrl: https://example.com/authorize
      tokenUrl: https://example.com/token
      tokenParamName: token
      registrationUrl: https://example.com/register
profile: workspace
profiles:
  NAME:
    extends: workspace
    read: [sdk]
    write: [cache]
    listen: [3000]
    sockets: [db.sock]
    env: [CI]
    network: [example.com]
    limits: {time: 120s, memory: 2GiB, processes: 256, file_size: 1GiB}
    observe: true
session:
  max_calls: 500
  max_turns: 50
  max_tokens: 2000000
  max_time: 2h
  max_repeats: 5
  snapshots: true
  remember: [lookup]
  labels:
    NAME: {tools: [lookup], servers: [NAME], hosts: [example.com], paths: [inbox]}
completion:
  NAME: {commands: [pytest], tools: [run_tests], ignore: [docs/]}
credentials:
  NAME: {hosts: [api.example.com], env: API_TOKEN, command: [pass, show, api]}
handlers:
  NAME:
    when: after_edit
    tools: [write_file]
    files: ["*.py"]
    command: ruff format
    protect: [ruff.toml]
    profile: workspace
    timeout: 10s
  NAME2: {when: before, url: "https://example.com/check", secret: secret}
  NAME3: {when: after, replaces: true, url: "https://example.com/redact"}
mask: {results: [email], log: [card]}
approvals:
  wait: 45s
  expires: 1h
  elicit: false
  webhook: {url: "https://example.com/ask", secret: secret}
serve:
  url: https://gate.example.com
  sign_in_link: true
  metrics_port: 9100
  max_in_flight: 256
  rate_limit: 10/s
  drain: 30s
  oidc:
    issuer: https://id.example.com
    audience: twogate
    name_claim: email
    groups_claim: groups
    scopes: [twogate]
    client_id: twogate
    client_secret: secret
    roles: {agent: [agents], approver: [leads], auditor: [security]}
audit:
  publish: [{url: "https://example.com/checkpoints", token: token}]
  every: 30s
state: {database: "postgresql://db.example.com/twogate", keys: keys}
limits:
  request: 16MiB
  depth: 64
  actions: 1000
  history: 1000
  policy_time: 2s
  output: 64KiB
  upstream_result: 32MiB
  upstream_start: 60s
  upstream_sessions: 16
  upstream_idle: 30m
  session_idle: 2h
  layer: 10GiB
