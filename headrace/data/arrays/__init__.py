"""Arrays in .npy files that a manifest lists."""
