"""The append-only log: records, Merkle tree, checkpoints, and their verification."""
