"""Arrays with one axis of any length, such as spectrograms."""
