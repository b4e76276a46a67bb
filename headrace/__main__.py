"""Lets `python -m headrace` run the command."""

from headrace.cli.main import main

main()
