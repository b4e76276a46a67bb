"""The stock pipelines, as YAML files."""
