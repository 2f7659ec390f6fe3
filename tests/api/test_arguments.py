"""Every wrong argument of the public interface raises a short `EdgeVerifyError` that names the parameter."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import edgeverify as ev

SILENCE = np.zeros(16000, np.float32)
# None of these is valid for any parameter in CALLS.
WRONG_VALUES = [object(), {"a": 1}, [[0.0], [0.0, 0.0]], np.zeros((800, 2)), ["x" * 500_000], 1j]
WRONG_SAMPLES = [None, 5, io.BytesIO(), "a.wav", Path("a.wav"), "x" * 500_000, [np.nan] * 800, [1e9], np.ones(9, bool)]
WRONG_RATES = [None, "16000", 0, 44.1, 10**5000, float("nan")]
WRONG_FALSE_ACCEPT_RATES = ["0.01", b"x" * 500_000, 0, 2, 10**500, float("nan")]
WRONG_PATHS = [5, b"state", "a\0b", "x" * 500_000]

# Each entry is the parameter, a call that passes `value` for it, and values that are wrong for this parameter only.
CALLS = {
    "Take": [
        ("samples", lambda _, value: ev.Take(value), [*WRONG_SAMPLES, b"odd"]),
        ("mode", lambda _, value: ev.Take(SILENCE, value), ["Free", None, 48000]),
        ("digit", lambda _, value: ev.Take(SILENCE, "challenge", value), ["7", 10, -1, 7.0]),
        ("sample_rate", lambda _, value: ev.Take(SILENCE, sample_rate=value), WRONG_RATES),
    ],
    "enroll": [
        ("model", lambda _, value: ev.enroll(value, "ada", [ev.Take(SILENCE)]), ["default", None]),
        ("name", lambda valid, value: ev.enroll(valid.model, value, [ev.Take(SILENCE)]), [None, 7]),
        ("takes", lambda valid, value: ev.enroll(valid.model, "ada", value), [[], [SILENCE], ev.Take(SILENCE), "a"]),
    ],
    "Verifier": [
        ("model", lambda valid, value: ev.Verifier(value, [valid.ada]), ["default", None]),
        ("voiceprints", lambda valid, value: ev.Verifier(valid.model, value), [None, [], ["ada"], [b"x" * 500_000]]),
        ("mode", lambda valid, value: ev.Verifier(valid.model, [valid.ada], value), ["Free", 48000]),
        ("sample_rate", lambda valid, value: ev.Verifier(valid.model, [valid.ada], sample_rate=value), WRONG_RATES),
        (
            "prompt",
            lambda valid, value: ev.Verifier(valid.model, [valid.ada], "challenge", prompt=value),
            [40719, "4071", None, "4" * 500_000, list("40719"), b"40719"],
        ),
        (
            "false_accept_rate",
            lambda valid, value: ev.Verifier(valid.model, [valid.ada], false_accept_rate=value),
            WRONG_FALSE_ACCEPT_RATES,
        ),
        ("previous_scores", lambda valid, value: ev.Verifier(valid.model, [valid.ada], previous_scores=value), [1.0]),
        ("replay_history", lambda valid, value: ev.Verifier(valid.model, [valid.ada], replay_history=value), [True]),
    ],
    "feed": [
        ("samples", lambda valid, value: ev.Verifier(valid.model, [valid.ada]).feed(value), WRONG_SAMPLES),
    ],
    "identify": [
        ("model", lambda valid, value: ev.identify(value, [valid.ada], SILENCE), [None]),
        ("voiceprints", lambda valid, value: ev.identify(valid.model, value, SILENCE), [None, ["ada"]]),
        ("samples", lambda valid, value: ev.identify(valid.model, [valid.ada], value), WRONG_SAMPLES),
        ("sample_rate", lambda valid, value: ev.identify(valid.model, [], SILENCE, sample_rate=value), WRONG_RATES),
        (
            "false_accept_rate",
            lambda valid, value: ev.identify(valid.model, [], SILENCE, false_accept_rate=value),
            WRONG_FALSE_ACCEPT_RATES,
        ),
    ],
    "extract_embedding": [
        ("model", lambda _, value: ev.extract_embedding(value, SILENCE), [None]),
        ("samples", lambda valid, value: ev.extract_embedding(valid.model, value), [*WRONG_SAMPLES, SILENCE, b""]),
    ],
    "export_voiceprint": [("voiceprint", lambda _, value: ev.export_voiceprint(value), [None, "ada"])],
    "import_voiceprint": [
        ("model", lambda _, value: ev.import_voiceprint(value, b""), [None]),
        ("data", lambda valid, value: ev.import_voiceprint(valid.model, value), ["ada.bin", b"", b"x" * 500_000]),
    ],
    "load_model": [
        ("name_or_path", lambda _, value: ev.load_model(value), WRONG_PATHS),
        ("state", lambda _, value: ev.load_model("default", value), WRONG_PATHS),
    ],
    "ReplayHistory": [
        ("takes", lambda _, value: ev.ReplayHistory().add_takes("ada", value), [None, [SILENCE]]),
        ("data", lambda _, value: ev.ReplayHistory().import_profile("ada", value), [None, "ada.bin"]),
        ("name", lambda _, value: ev.ReplayHistory().add_takes(value, []), [None]),
        ("name", lambda _, value: ev.ReplayHistory().export_profile(value), [None]),
        ("name", lambda _, value: ev.ReplayHistory().import_profile(value, b""), [None]),
        ("name", lambda _, value: ev.ReplayHistory().remove_profile(value), [None]),
    ],
    "SpeakerStore": [
        ("state", lambda valid, value: ev.SpeakerStore(value, valid.model), WRONG_PATHS),
        ("model", lambda _, value: ev.SpeakerStore(model=value), ["default"]),
        ("mode", lambda valid, value: valid.store.load_voiceprints(value), ["Free"]),
        ("name", lambda valid, value: valid.store.enroll(value, [ev.Take(SILENCE)]), [None]),
        ("takes", lambda valid, value: valid.store.enroll("ada", value), [[], [SILENCE]]),
        ("on_existing", lambda valid, value: valid.store.enroll("ada", [ev.Take(SILENCE)], value), [True]),
        ("name", lambda valid, value: valid.store.remove_profile(value), [None]),
    ],
}


@pytest.mark.parametrize(
    ("parameter", "call", "wrong_values"),
    [pytest.param(*case, id=f"{function}-{case[0]}") for function, cases in CALLS.items() for case in cases],
)
def test_wrong_argument_raises_a_short_error(model, demo_voiceprints, parameter, call, wrong_values):
    valid = SimpleNamespace(model=model, ada=demo_voiceprints[0], store=ev.SpeakerStore(model=model))
    for value in [*wrong_values, *WRONG_VALUES]:
        with pytest.raises(ev.EdgeVerifyError, match=parameter) as error_info:
            call(valid, value)
        assert len(str(error_info.value)) < 200


def test_exports_are_the_same_for_a_type_checker():
    source = Path(ev.__file__).read_text()
    assert [name for name in ev.__all__ if f"import {name} as {name}\n" not in source] == []
    assert all(getattr(ev, name).__name__ == name for name in ev.__all__)
