from edgeverify.common.text import escape_control_characters, normalize_name


def test_name_is_normalized_to_nfc():
    assert normalize_name("Zoe\u0308") == "Zo\u00eb"


def test_control_characters_are_escaped_and_joiners_are_kept():
    assert escape_control_characters("a\n\x1b[2J\u202e\u200c\u00eb") == "a\\n\\x1b[2J\\u202e\u200c\u00eb"
