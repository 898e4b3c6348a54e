version: 1
workspace: .
policy:
  paths: [policies]
mcpServers:
  shop:
    command: .venv/bin/python
    args: [bridge.py, openapi.json]
    env:
      API_URL: https://api.example.com
      API_TOKEN: ${SHOP_TOKEN}
      FASTMCP_CHECK_FOR_UPDATES: "off"
    profile: shop
profiles:
  shop:
    extends: read-only
    network: [api.example.com]
