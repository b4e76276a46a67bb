"""The words that a column's name is made of."""

import re


def words_in(name: str) -> list[str]:
    """In lower case, so that prevBalance, PREV_BALANCE and "Prev. balance 2" all give prev and balance."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())
