"""Users' text, made safe to show and to compare."""

import re
import unicodedata

# Control codes, line separators, marks that reverse the text after them, and halves of a character.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With an escape such as \\x1b for each character that a terminal would obey."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def composed(name: str) -> str:
    """macOS and Linux spell accents differently."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Names that Windows or macOS takes for the same are alike in this form."""
    return composed(composed(name).casefold()).strip()
