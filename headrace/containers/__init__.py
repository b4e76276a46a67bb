"""Container images: which one a step runs in, and building a project's own."""
