"""From bytes to tables, pictures and arrays, and back. Nothing here knows of machine learning."""
