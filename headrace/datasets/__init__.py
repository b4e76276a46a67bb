"""The stored dataset: its manifest, its splits, and the identity of its rows."""
