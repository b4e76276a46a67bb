"""Inputs that name an environment variable, which holds a secret."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator

from headrace.errors import HeadraceError
from headrace.graph.values import NEVER_SHOWN


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, and not the secret itself.")
    return name


Variable = Annotated[str, NEVER_SHOWN, AfterValidator(_check_name)]


def read_secret(variable: str) -> str:
    # A secret that was stored with `echo` ends in a line break.
    if not (secret := os.environ.get(variable, "").rstrip("\r\n")):
        raise HeadraceError(
            f"the variable {variable} is empty or not set. List it in the step's `secrets`, and for a local run "
            "set it in your environment."
        )
    return secret
