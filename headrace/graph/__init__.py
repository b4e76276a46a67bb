"""Components, pipelines and their checks. Imports nothing heavy, and knows no runner."""
