"""Validation and escaping of untrusted text. A profile name is a directory name and appears in terminals and logs."""

import unicodedata

from edgeverify.common.errors import EdgeVerifyError

MAX_NAME_LENGTH = 60  # characters; at 4 UTF-8 bytes each, within the 255-byte file name limit

_JOINERS = "\u200c\u200d"  # ZWNJ and ZWJ: format characters that Persian and Indic orthography requires
_UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, bidi overrides, surrogates, line separators

SINGLE_LINE_PATTERN = r"\A[^\x00-\x1f]+\Z"


def normalize_name(name: str) -> str:
    """Return the NFC form of `name`. Raise EdgeVerifyError if it is not a valid profile name."""
    name = unicodedata.normalize("NFC", name)
    stripped_name = name.strip().strip(_JOINERS)
    if (
        not 1 <= len(name) <= MAX_NAME_LENGTH
        or name != stripped_name
        or name[0] in ".-"
        or any(character in "/\\" or _is_unsafe(character) for character in name)
    ):
        raise EdgeVerifyError(
            f"{name[: 2 * MAX_NAME_LENGTH]!r} cannot be a name: use 1 to {MAX_NAME_LENGTH} characters, "
            "with no slash or control character, no space at either end and no leading dot or dash"
        )
    return name


def escape_control_characters(text: str) -> str:
    """Backslash-escape control characters and line breaks in `text`, to prevent terminal and log injection."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _is_unsafe(character) else character for character in text)


def _is_unsafe(character: str) -> bool:
    return unicodedata.category(character) in _UNSAFE_CATEGORIES and character not in _JOINERS
