version: 1
workspace: ../orders
policy:
  paths: [policies]
builtin_tools: [run_shell_command, fetch_url]
mcpServers:
  orders:
    command: python
    args: [orders.py]
    cwd: ../orders
    profile: workspace
