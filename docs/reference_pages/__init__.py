"""The pages under docs/reference, each rendered from the code."""
