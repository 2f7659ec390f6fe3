import numpy as np
import pytest
import soundfile

from edgeverify import EdgeVerifyError, Take, enroll
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.demo.clips import load_enrollment_takes
from edgeverify.enrollment.speaker_checks import find_speaker_fault
from edgeverify.storage.profiles import ProfileStore
from tests.support.speech import PHRASE, pad_and_add_noise, read_cached_audio

TARGET_ID = 1462
IMPOSTOR_ID = 1988  # a similar voice


@pytest.fixture
def run_enroll(run_cli, built_in_model, read_reader, tmp_path, monkeypatch):
    """Return a function that runs `enroll target` in a directory with target.wav, later.wav and impostor.wav."""
    monkeypatch.chdir(tmp_path)
    for name, session in {"target": (TARGET_ID, 0), "later": (TARGET_ID, 1), "impostor": (IMPOSTOR_ID, 0)}.items():
        soundfile.write(f"{name}.wav", read_reader(*session), SAMPLE_RATE)
    return lambda *arguments: run_cli("enroll", "target", "--model", built_in_model.name, *arguments)


def test_file_of_another_speaker_is_named(run_enroll, state_directory):
    result = run_enroll("target.wav", "impostor.wav")
    assert result.exit_code == 2
    assert "the speaker in impostor.wav differs from the speaker in target.wav" in result.stderr
    assert not list(state_directory.rglob("*.flac"))


def test_add_refuses_another_speaker_and_accepts_a_later_session(run_enroll, state_directory):
    assert run_enroll("target.wav").exit_code == 0
    result = run_enroll("impostor.wav", "--add")
    assert result.exit_code == 2
    assert "the speaker in impostor.wav differs from the speaker in the stored free takes" in result.stderr
    assert len(ProfileStore(state_directory).read_profile("target").takes) == 1
    assert run_enroll("later.wav", "--add").exit_code == 0


@pytest.mark.parametrize("turn_count", [1, 5])
def test_two_speakers_in_one_take_are_refused(built_in_model, turn_count):
    speakers = [load_enrollment_takes(name) for name in ("ada", "ben")]
    recordings = [next(take.samples for take in takes if take.mode == "free") for takes in speakers]
    turns = zip(*(np.array_split(samples, turn_count) for samples in recordings), strict=True)
    samples = np.concatenate([turn for pair in turns for turn in pair])
    with pytest.raises(UnsafeEnrollmentError, match="free take 1 contains more than one speaker"):
        enroll(built_in_model, "both", [Take(samples)])


def read_phrase_takes(speaker):
    return [Take(pad_and_add_noise(speaker.read_words(PHRASE, index)), "phrase") for index in (1, 2, 3)]


def read_digit_takes(speaker):
    return [
        Take(pad_and_add_noise(speaker.read_digits([digit], index)), "challenge", digit)
        for digit in range(10)
        for index in (1, 2, 3)
    ]


@pytest.mark.parametrize("read_takes", [read_phrase_takes, read_digit_takes])
def test_words_of_another_speaker_are_refused_for_many_speaker_pairs(built_in_model, word_speakers, read_takes):
    """A few short words do not separate similar voices, least of all without a speaker network."""
    faults = []
    for target, impostor in zip(word_speakers[::2], word_speakers[1::2], strict=True):
        takes = read_takes(target) + read_takes(impostor)
        labels = ["target.wav"] * (len(takes) // 2) + ["impostor.wav"] * (len(takes) // 2)
        faults.append(find_speaker_fault(built_in_model, takes, labels) or "")
    refused_fraction = np.mean(["impostor.wav" in fault for fault in faults])
    assert refused_fraction > (0.5 if built_in_model.speaker_networks else 0.2)


def test_mode_of_another_speaker_is_refused(model):
    takes = [take for take in load_enrollment_takes("ada") if take.mode == "phrase"]
    takes += [take for take in load_enrollment_takes("ben") if take.mode == "free"]
    with pytest.raises(UnsafeEnrollmentError, match=r"phrase takes .* another speaker than the free takes"):
        enroll(model, "both", takes)


def test_passphrase_takes_from_months_apart_are_accepted(built_in_model, corpus_directory):
    for speaker_directory in sorted((corpus_directory / "dev/months").iterdir()):
        paths = sorted(min(speaker_directory.iterdir()).glob("*/*"))
        takes = [Take(pad_and_add_noise(read_cached_audio(path)), "phrase") for path in paths]
        assert enroll(built_in_model, "target", takes).modes == ("phrase",)


def test_label_count_must_match_take_count(model):
    with pytest.raises(EdgeVerifyError, match="labels must have one entry for each"):
        enroll(model, "ben", load_enrollment_takes("ben"), [])
