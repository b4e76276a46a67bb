"""One number, or a few, for each example."""
