"""The embedded engine, and all of the rewriting that makes Regorus agree with OPA.

- Running it: `engine` is the interface, `process` talks to a worker, and `worker` runs in one.
- Rewriting a policy: `rewrite`, with `evaluation_order`, `rule_index` and `support`.
- Builtins written in Python: `extensions`, with `numbers`, `patterns` and `values`.
"""

USE_OPA = "To keep this as it is, run the policy on an OPA server, with `policy.opa`"
