"""Time series, as windows over a table's rows."""
