"""The encoding of a user's file that does not name one."""

# What editors and spreadsheets write, with the name under which a guess at each is reported.
USUAL_ENCODINGS = {
    "ascii": "UTF-8",
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16",
    "utf-16-be": "UTF-16",
    "utf-32": "UTF-32",
    "cp1252": "Windows-1252",
}
# These are candidates only so that their bytes are not taken for Windows-1252. Each has too many close relatives
# for a guess to be trusted.
_OTHER_ENCODINGS = ["mac-roman", "cp850", "cp932", "cp1251", "gb18030"]
_NEAR_TIE = 0.9  # a table has few words to go by, and the usual encodings are by far the likelier


def usual_encoding_of(sample: bytes) -> str | None:
    """The usual encoding that chardet finds for some bytes, or None if another one fits them clearly better."""
    if sample.isascii() and b"\0" not in sample:  # which spares every command the import
        return "ascii"
    import chardet

    guesses = chardet.detect_all(
        sample,
        include_encodings=[*USUAL_ENCODINGS, *_OTHER_ENCODINGS],
        ignore_threshold=True,
        compat_names=False,
        no_match_encoding=None,
    )
    best = [guess["encoding"] for guess in guesses if guess["confidence"] >= _NEAR_TIE * guesses[0]["confidence"]]
    return next((encoding for encoding in USUAL_ENCODINGS if encoding in best), None)
