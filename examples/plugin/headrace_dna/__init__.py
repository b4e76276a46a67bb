"""An example Headrace plug-in."""
