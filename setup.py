"""Finds the packages, which pyproject.toml cannot do for folders that are mapped into another package."""

from setuptools import find_packages, setup

components = [f"headrace.components.{name}" for name in find_packages("components")]
setup(packages=[*find_packages(include=["headrace*"]), "headrace.pipelines", "headrace.components", *components])
