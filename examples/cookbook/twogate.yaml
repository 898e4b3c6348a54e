version: 1
workspace: ../orders
policy:
  paths: [policies]
builtin_tools: [run_shell_command, fetch_url]
session:
  remember: [refund_order]
  labels:
    private: {servers: [orders], paths: [../orders/orders.json]}
mcpServers:
  orders:
    command: python
    args: [orders.py]
    cwd: ../orders
    profile: workspace
  warehouse:
    command: python
    args: [warehouse.py]
    profile: workspace
    arguments:
      query: {sql: "sql:sqlite"}
