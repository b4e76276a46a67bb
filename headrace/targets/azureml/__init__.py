"""Azure ML."""
