version: 1
workspace: .
policy:
  packs: []
  paths: [policies]
  default: deny
builtin_tools: [run_shell_command]
profile: workspace
mcpServers:
  orders:
    command: python
    args: [orders.py]
    profile: workspace
