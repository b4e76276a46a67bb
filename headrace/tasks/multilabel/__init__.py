"""Any number of tags for each example."""
