"""Devices, input, the training loop, stock models and export."""
