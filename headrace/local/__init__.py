"""The one-machine runner: scheduling, cache and run history."""
