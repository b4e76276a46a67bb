"""Guessing the encoding of a user's file that does not name one."""

import codecs
import re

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
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def usual_encoding_of(sample: bytes) -> str | None:
    """Return the usual encoding that fits some bytes, or None if another one fits them clearly better."""
    if sample.isascii() and b"\0" not in sample:
        return "ascii"
    if _is_utf8_text(sample):
        return "utf-8-sig" if sample.startswith(codecs.BOM_UTF8) else "utf-8"
    import chardet  # only now, since it takes longer to load than a small table takes to read

    guesses = chardet.detect_all(
        sample,
        include_encodings=[*USUAL_ENCODINGS, *_OTHER_ENCODINGS],
        ignore_threshold=True,
        compat_names=False,
        no_match_encoding=None,
    )
    best = [guess["encoding"] for guess in guesses if guess["confidence"] >= _NEAR_TIE * guesses[0]["confidence"]]
    return next((encoding for encoding in USUAL_ENCODINGS if encoding in best), None)


def _is_utf8_text(sample: bytes) -> bool:
    """Tell whether bytes are text with a whole UTF-8 character beyond ASCII. The last character may be cut short."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return False
    return not (text.isascii() or _CONTROL_CHARACTER.search(sample))
