"""Exported voiceprints: round trips, upgrades, and damaged or forged bytes."""

import hashlib
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgeverify import (
    EdgeVerifyError,
    StaleVoiceprintError,
    Take,
    enroll,
    export_voiceprint,
    identify,
    import_voiceprint,
    load_model,
)
from edgeverify.demo.clips import DEMO_TRIALS, load_enrollment_takes
from edgeverify.storage.voiceprint_bytes import MAX_BYTES, ExportedArray, ExportedVoiceprint, encode_takes
from tests.support.environment import REPOSITORY_ROOT
from tests.support.speech import collect_decisions, read_demo_clip

HEADER_SIZE = 58
CHECKSUM_SIZE = 32


@pytest.fixture(scope="module")
def ada_data(demo_voiceprints):
    """All three modes, without takes."""
    return export_voiceprint(demo_voiceprints[0], include_takes=False)


@pytest.fixture(scope="module")
def ben_data(demo_voiceprints):
    """Free mode, with takes."""
    return export_voiceprint(demo_voiceprints[1])


def replace_fields(data, **fields):
    """Return `data` with other values in its body, and a valid checksum."""
    return replace(ExportedVoiceprint.from_bytes(data), **fields).to_bytes()


def replace_array(data, key, array):
    return replace_fields(data, arrays=ExportedVoiceprint.from_bytes(data).arrays | {key: array})


def assert_same_speaker_models(voiceprint, expected_voiceprint):
    np.testing.assert_equal(astuple(voiceprint)[:3], astuple(expected_voiceprint)[:3])


def assert_identifies_ben(model, voiceprint):
    assert identify(model, [voiceprint], read_demo_clip("ben-free"))[0].accepted
    assert not identify(model, [voiceprint], read_demo_clip("stranger-free"))[0].accepted


def assert_refused_or_runs(model, data):
    """Either `data` raises a short error, or every mode of its voiceprint runs to a decision."""
    try:
        voiceprint = import_voiceprint(model, data)
    except EdgeVerifyError as error:
        assert len(str(error)) < 250
        return
    for trial in {trial.mode: trial for trial in reversed(DEMO_TRIALS) if trial.mode in voiceprint.modes}.values():
        assert collect_decisions(model, [voiceprint], read_demo_clip(trial.clip_name), trial.mode, prompt=trial.prompt)


@pytest.mark.parametrize("include_takes", [False, True])
def test_round_trip_preserves_every_speaker_model(model, demo_voiceprints, include_takes):
    ada = demo_voiceprints[0]
    restored = import_voiceprint(model, memoryview(export_voiceprint(ada, include_takes=include_takes)))
    assert_same_speaker_models(restored, ada)
    assert len(restored.takes) == (len(ada.takes) if include_takes else 0)
    for take, expected_take in zip(restored.takes, ada.takes, strict=False):
        assert (take.mode, take.digit) == (expected_take.mode, expected_take.digit)
        np.testing.assert_allclose(take.samples, expected_take.samples, atol=1e-6)


def test_round_trip_with_full_covariances_and_no_networks():
    classic = load_model("classic")
    ada = enroll(classic, "Zoë 李", load_enrollment_takes("ada"))
    assert_same_speaker_models(import_voiceprint(classic, export_voiceprint(ada, include_takes=False)), ada)


def test_takes_are_enrolled_again_for_another_model(campplus, ben_data):
    ben = import_voiceprint(campplus, ben_data)
    assert_identifies_ben(campplus, ben)
    assert_same_speaker_models(import_voiceprint(campplus, export_voiceprint(ben)), ben)


@pytest.mark.parametrize("fields", [{"layout": 0}, {"layout": 1000}, {"model_hash": "0"}, {"release_hash": "0"}])
def test_takes_replace_the_arrays_of_another_release(model, ben_data, fields):
    unknown_arrays = {"unknown": ExportedArray("<f2", (1,), b"\0\0")}
    assert_identifies_ben(model, import_voiceprint(model, replace_fields(ben_data, arrays=unknown_arrays, **fields)))


def test_takes_of_another_release_pass_the_enrollment_checks_again(model, ben_data):
    clipped_take = Take(np.clip(read_demo_clip("ben-enroll-free") * 100, -1, 1))
    with pytest.raises(EdgeVerifyError, match="clipped"):
        import_voiceprint(model, replace_fields(ben_data, release_hash="0", takes=encode_takes([clipped_take])))


def test_voiceprint_without_takes_outlasts_a_release_with_the_same_layout(model, demo_voiceprints, ada_data):
    restored = import_voiceprint(model, replace_fields(ada_data, release_hash="0"))
    assert_same_speaker_models(restored, demo_voiceprints[0])
    with pytest.raises(EdgeVerifyError, match="include_takes=False"):
        export_voiceprint(restored)


@pytest.mark.parametrize(("fields", "message"), [({"layout": 0}, "a release"), ({"model_hash": "0"}, "another model")])
def test_voiceprint_without_takes_is_stale_after_a_change(model, ada_data, fields, message):
    with pytest.raises(StaleVoiceprintError, match=message):
        import_voiceprint(model, replace_fields(ada_data, **fields))


def test_stored_format_1_imports(model):
    voiceprint = import_voiceprint(model, (REPOSITORY_ROOT / "tests/stored/voiceprint-format-1.bin").read_bytes())
    assert voiceprint.name == "ben"
    assert identify(model, [voiceprint], read_demo_clip("ben-free"), false_accept_rate=0.1)[0].accepted


def test_later_format_is_refused(model, ada_data):
    with pytest.raises(EdgeVerifyError, match="format 2, not 1: upgrade"):
        import_voiceprint(model, ada_data.replace(b"\n\1\0\0\0", b"\n\2\0\0\0", 1))


def test_oversized_data_is_refused(model):
    with pytest.raises(EdgeVerifyError, match="at most"):
        import_voiceprint(model, bytes(MAX_BYTES + 1))


def test_declared_take_duration_is_checked_before_decoding(model, ben_data):
    take = replace(ExportedVoiceprint.from_bytes(ben_data).takes[0], sample_count=2**31 - 1)
    with pytest.raises(EdgeVerifyError, match="10 minutes"):
        import_voiceprint(model, replace_fields(ben_data, takes=[take]))


@settings(max_examples=60)
@given(st.data())
def test_any_changed_byte_or_length_is_refused(model, ben_data, data):
    index = data.draw(st.integers(0, HEADER_SIZE) | st.integers(0, len(ben_data) - 1))
    changed_byte = bytes([ben_data[index] ^ data.draw(st.integers(1, 255))])
    for damaged_data in (ben_data[:index], ben_data[:index] + changed_byte + ben_data[index + 1 :], ben_data + b"\0"):
        with pytest.raises(EdgeVerifyError, match=r"^data is"):
            import_voiceprint(model, damaged_data)


@settings(max_examples=60)
@given(st.data())
def test_forged_structure_is_refused_or_runs(model, ben_data, data):
    """Overwrite bytes near a field name, and recompute the checksum."""
    body = bytearray(ben_data[HEADER_SIZE:])
    field_name = data.draw(st.sampled_from([b"name", b"arrays", b"dtype", b"shape", b"free.gmm", b"flac", b"sample_"]))
    index = body.index(field_name) + data.draw(st.integers(-1, 20))
    replacement = data.draw(st.binary(min_size=1, max_size=4))
    body[index : index + len(replacement)] = replacement
    assert_refused_or_runs(model, ben_data[: HEADER_SIZE - CHECKSUM_SIZE] + hashlib.sha256(body).digest() + body)


def test_every_array_is_validated(model, ada_data):
    arrays = ExportedVoiceprint.from_bytes(ada_data).arrays
    # The first digit's template stands for the other nine.
    for key in [key for key in arrays if key.split(".")[1] not in set("123456789")]:
        array = arrays[key].to_array()
        wrong_arrays = [array[None], np.atleast_1d(array).repeat(2, axis=0), array.astype("<f2")]
        if array.size:
            wrong_arrays += [np.full_like(array, -1 if array.dtype.kind == "i" else np.nan), np.full_like(array, 1e18)]
        if array.size and array.ndim:
            wrong_arrays += [array[..., :-1], array[:0]]
        candidates = [arrays | {key: ExportedArray.from_array(wrong_array)} for wrong_array in wrong_arrays]
        for wrong_fields in [*candidates, {name: arrays[name] for name in arrays if name != key}]:
            with pytest.raises(EdgeVerifyError, match="corrupt"):
                import_voiceprint(model, replace_fields(ada_data, arrays=wrong_fields))


@settings(max_examples=40)
@given(st.data())
def test_forged_values_are_refused_or_run(model, ada_data, data):
    arrays = ExportedVoiceprint.from_bytes(ada_data).arrays
    key = data.draw(st.sampled_from([key for key in arrays if key.split(".")[1] not in set("12356789")]))
    array = arrays[key].to_array()
    array[...] = data.draw(st.sampled_from([0, 1, -1, 1e-12, 1e6, -1e6, 1e12]))
    assert_refused_or_runs(model, replace_array(ada_data, key, ExportedArray.from_array(array)))


@pytest.mark.parametrize("state_count", [1, 2, 3, 512, 513])
def test_template_of_any_length_is_refused_or_runs(model, ada_data, state_count):
    arrays = ExportedVoiceprint.from_bytes(ada_data).arrays
    for key in [key for key in arrays if key.split(".")[1].isdigit()]:
        array = arrays[key].to_array()
        arrays[key] = ExportedArray.from_array(np.resize(array, (state_count, *array.shape[1:])))
    assert_refused_or_runs(model, replace_fields(ada_data, arrays=arrays))
