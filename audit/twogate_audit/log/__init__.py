"""Writing the log: records and payloads, the Merkle tree over them, keys and checkpoints."""
