"""Intervals, slices, drift, the gate and the reports."""
