"""The append-only log. Each layer imports only those above it in this list.

stores/    transactions on SQLite or PostgreSQL
log/       records and payloads, the Merkle tree, keys and checkpoints
read/      what the records mean: calls, approvals and sessions
summary/   tables derived from the records, for the console
verify.py  checking all of that
bundle/, export/, report/ and transfer.py hand the log to others
"""
