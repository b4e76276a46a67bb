"""Compiling a pipeline for a platform, and starting it there. Each target is a package."""
