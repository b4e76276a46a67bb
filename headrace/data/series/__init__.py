"""Time series: their order, and windows over their rows."""
