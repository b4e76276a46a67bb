"""Kinds of data. Each holds its reading, stored form, encoding, raw input and part of the report."""
