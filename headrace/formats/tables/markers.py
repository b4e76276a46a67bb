"""The texts that stand for a missing value, and for true and false."""


def _spellings(words: str) -> list[str]:
    return sorted({spell(word) for word in words.split() for spell in (str, str.lower, str.upper, str.title)})


MISSING = ["", *_spellings(r"NA N/A #N/A <NA> NaN NaT null \N ?")]
# These can be real categories, so they are missing only where a number or a date is expected.
NOT_A_NUMBER = [*MISSING, *_spellings("None nil missing n.a. - -- – — . #VALUE! #DIV/0! #REF! #NUM! #NULL!")]

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "true"),
    **dict.fromkeys(["false", "f", "no", "n"], "false"),
}
BOOLEAN_SPELLINGS = {**BOOLEANS, "1": "true", "0": "false"}  # in a column that is known to be boolean
