"""Fitting, saving and loading models."""
