"""The Rego engines: Regorus, which is embedded, or an OPA server."""
