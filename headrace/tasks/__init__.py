"""What is predicted. Each task holds its loss, its outputs, its metrics and its baseline."""
