"""Neural networks, trained by our own loop."""
