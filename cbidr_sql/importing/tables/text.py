"""When two pieces of typed text are the same, and what to call a column."""

import re
import unicodedata
from collections.abc import Collection

MAX_NAME_BYTES = 63  # PostgreSQL cuts longer names silently
_INVISIBLE = dict.fromkeys([0, 0xAD, 0x200B, 0xFEFF])
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def clean(text: str) -> str:
    """Without stray spaces or invisible characters, and with accents composed."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def fold(text: str) -> str:
    """Equal for texts that differ only in case, width, style of punctuation or a final full stop."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)
    return text.casefold().removesuffix(".")


def snake_case(heading: str) -> str:
    spaced = _WORD_START.sub("_", clean(heading)).lower()
    # Marks are the vowels of Indic scripts, and \w leaves them out.
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in spaced)
    return "_".join(kept.split())


def name_key(name: str) -> str:
    """Equal for `Patient ID`, `PatientID`, `PATIENTID` and `patient_id`."""
    return fold(snake_case(name)).replace("_", "")


def unused_name(name: str, taken: Collection[str]) -> str:
    number, suffix = 1, ""
    while True:
        candidate = name.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
        if candidate not in taken:
            return candidate
        number += 1
        suffix = f"_{number}"
