"""The embedded engine, and all of the rewriting that makes Regorus agree with OPA.

- Running it: `engine` is the interface, `process` talks to a worker, and `worker` runs in one.
- Rewriting a policy: `rewrite` drives `writer`, with `evaluation_order` and `support`.
  `unsupported` refuses what no rewrite can mend, and `messages` maps errors to the user's lines.
- Builtins written in Python: `extensions` lists them, from `numbers`, `patterns`, `sprintf`,
  `texts` and `values`.
"""

USE_OPA = "To keep this as it is, run the policy on an OPA server, with `policy.opa`"
