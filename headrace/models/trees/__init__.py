"""Gradient-boosted trees: fitted by LightGBM, and exported as TensorFlow ops."""
