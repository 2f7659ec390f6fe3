"""Serialization of voiceprints."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from edgeverify.model.voiceprint import Voiceprint


def test_array_round_trip_preserves_every_field(demo_voiceprints):
    voiceprint = demo_voiceprints[0]
    restored = Voiceprint.from_arrays(voiceprint.name, voiceprint.to_arrays())
    assert restored.modes == ("free", "phrase", "challenge")
    np.testing.assert_equal(astuple(restored), astuple(replace(voiceprint, takes=())))


def test_other_layout_version_is_rejected(demo_voiceprints):
    with pytest.raises(ValueError, match=r"layout must be \d+, got 0"):
        Voiceprint.from_arrays("ada", demo_voiceprints[0].to_arrays() | {"layout": np.array(0)})
