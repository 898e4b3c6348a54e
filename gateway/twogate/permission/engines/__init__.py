"""The Rego engines: Regorus, which is embedded, or an OPA server."""

ENTRY = "data.twogate_gateway.answers"
"""The rule that answers for a call. `policy/query.py` writes it."""
