"""Readers, splits, fitted transforms and the dataset format. Imports no TensorFlow."""
