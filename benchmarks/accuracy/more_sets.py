"""Render the trial sets that the corpus's `make_trials.py` lacks: more_sets.py SHARED OUT [SET ...]

SHARED contains `make_trials.py` and `speech/`. docs/accuracy.md describes the sets. A speaker's first profile has the
same name in every set of a mode, which is how `eval --folds` identifies the speaker across sets.

Each `trial_set` parameter is a `make_trials.TrialSet`, whose attribute names are defined there.
"""

import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soxr

SHARED_DIRECTORY, OUTPUT_DIRECTORY = map(Path, sys.argv[1:3])
sys.path.insert(0, str(SHARED_DIRECTORY))
import make_trials  # noqa: E402
from make_trials import DIGITS, PHRASES  # noqa: E402
from make_trials import RATE as SAMPLE_RATE  # noqa: E402
from make_trials import children as list_directory  # noqa: E402
from make_trials import excerpts as read_speech_segments  # noqa: E402
from make_trials import read as read_audio  # noqa: E402

DEV_DIRECTORY = SHARED_DIRECTORY / "speech" / "dev"
SINGLE_WORDS = {"arabic": ["enable", "open", "forward", "receive"], "english": ["left", "right", "down"]}


def create_speaker_trials(speakers, test_speaker, path, profile_suffix=""):
    """Return a target trial for `test_speaker`, and an impostor trial for each of the other `speakers`."""
    return [
        (speaker.name + profile_suffix, path, "target" if speaker == test_speaker else "impostor", "")
        for speaker in speakers
    ]


def add_enrollment(trial_set, profile, mode, samples, speaker, digit=""):
    trial_set.enrolments.append((profile, mode, trial_set.record(samples, speaker.name, enrolling=True), digit))


def add_digit_enrollments(trial_set, speaker):
    for digit, word in enumerate(DIGITS):
        for take_index in range(3):
            samples = trial_set.spoken(speaker, [word], take_index)
            add_enrollment(trial_set, speaker.name, "challenge", samples, speaker, str(digit))


def change_tempo(samples, factor):
    """Return `samples` at `factor` times the speaking rate and the same pitch."""
    raw_format = ["-t", "f32", "-r", str(SAMPLE_RATE), "-c", "1", "-"]
    command = ["sox", "-V1", *raw_format, *raw_format, "tempo", "-s", str(factor)]
    return np.frombuffer(subprocess.check_output(command, input=samples.tobytes()), np.float32)


def build_single_word_set(trial_set):
    """One-word passphrases, enrolled from three takes."""
    for language, words in SINGLE_WORDS.items():
        speakers = list_directory(DEV_DIRECTORY / "words" / language)
        for speaker in speakers:
            profiles = [f"{speaker.name}-{word_index}" for word_index in range(len(words))]
            for word_index, (profile, word) in enumerate(zip(profiles, words, strict=True)):
                for take_index in range(min(7, len(list_directory(speaker / word)))):
                    samples = trial_set.spoken(speaker, [word], take_index)
                    if take_index < 3:
                        add_enrollment(trial_set, profile, "phrase", samples, speaker)
                        continue
                    path = trial_set.record(samples, speaker.name)
                    trial_set.trials += create_speaker_trials(speakers, speaker, path, f"-{word_index}")
                    trial_set.trials += [(other, path, "wrong-words", "") for other in profiles if other != profile]


def build_swapped_word_set(trial_set):
    """The target speaker's passphrase, and the same phrase with one word replaced."""
    for language, phrases in PHRASES.items():
        for speaker in list_directory(DEV_DIRECTORY / "words" / language):
            word_directories = list_directory(speaker)
            take_count = min(len(list_directory(directory)) for directory in word_directories)
            for phrase_index, phrase in enumerate(phrases if language == "arabic" else phrases[:1]):
                words = phrase.split()
                profile = f"{speaker.name}-{phrase_index}"
                for take_index in range(max(3, take_count // 2)):
                    add_enrollment(trial_set, profile, "phrase", trial_set.spoken(speaker, words, take_index), speaker)
                path = trial_set.record(trial_set.spoken(speaker, words, take_count - 1), speaker.name)
                trial_set.trials.append((profile, path, "target", ""))
                other_words = [directory.name for directory in word_directories if directory.name not in words]
                for word_index in range(len(words)):
                    swapped_words = [*words[:word_index], trial_set.rng.choice(other_words), *words[word_index + 1 :]]
                    path = trial_set.record(trial_set.spoken(speaker, swapped_words, take_count - 1), speaker.name)
                    trial_set.trials.append((profile, path, "near-miss", ""))


def build_talk_set(trial_set):
    """Read speech that contains no passphrase, scored against phrases and single words.

    The isolated-word speakers have no continuous speech. For same-speaker trials, each read-speech speaker therefore
    also enrolls segments of another session as passphrases, resampled to three speeds.
    """
    word_profiles = []
    for language, phrases in PHRASES.items():
        # The English single words occur in the read speech.
        texts = phrases + SINGLE_WORDS[language] if language == "arabic" else phrases
        for speaker, text in zip(list_directory(DEV_DIRECTORY / "words" / language)[:30], cycle(texts)):
            word_profiles.append(f"{speaker.name}-0")
            for take_index in range(3):
                samples = trial_set.spoken(speaker, text.split(), take_index)
                add_enrollment(trial_set, word_profiles[-1], "phrase", samples, speaker)
    for speaker in list_directory(DEV_DIRECTORY / "read"):
        sessions = list_directory(speaker)
        if len(sessions) < 2:
            continue
        speaker_profiles = []
        for segment_index, segment in enumerate(islice(read_speech_segments(sessions[0]), 4)):
            speaker_profiles.append(f"{speaker.name}-{segment_index}")
            phrase_samples = segment[: round(SAMPLE_RATE * trial_set.rng.uniform(1.1, 2))]
            for source_rate in (0.96 * SAMPLE_RATE, SAMPLE_RATE, 1.04 * SAMPLE_RATE):
                samples = soxr.resample(phrase_samples, source_rate, SAMPLE_RATE)
                add_enrollment(trial_set, speaker_profiles[-1], "phrase", samples, speaker)
        for segment in np.array_split(read_audio(sessions[1]), 4):
            path = trial_set.record(segment, speaker.name)
            trial_set.trials += [(profile, path, "talk", "") for profile in word_profiles + speaker_profiles]


def build_tempo_set(trial_set):
    """The target speaker's answer at 0.5 to 2 times the enrolled tempo, for its prompt and with one digit changed."""
    for speaker in list_directory(DEV_DIRECTORY / "words" / "arabic"):
        add_digit_enrollments(trial_set, speaker)
        for attempt_index, factor in enumerate(np.geomspace(0.5, 2, 14)):
            *digits, other_digit = trial_set.rng.permutation(10)[:6]
            samples = trial_set.spoken(speaker, [DIGITS[digit] for digit in digits], 3 + attempt_index % 7)
            path = trial_set.record(change_tempo(samples, factor), speaker.name)
            prompt = "".join(map(str, digits))
            changed_prompt = prompt.replace(prompt[attempt_index % 5], str(other_digit))
            trial_set.trials.append((speaker.name, path, "other-pace", prompt))
            trial_set.trials.append((speaker.name, path, "near-replay", changed_prompt))


def build_extra_digit_set(trial_set):
    """The target speaker's answer with an extra digit before or among the five."""
    for speaker in list_directory(DEV_DIRECTORY / "words" / "arabic"):
        add_digit_enrollments(trial_set, speaker)
        for attempt_index in range(15):
            *digits, extra_digit = trial_set.rng.permutation(10)[:6]
            words = [DIGITS[digit] for digit in np.insert(digits, attempt_index % 5, extra_digit)]
            path = trial_set.record(trial_set.spoken(speaker, words, 3 + attempt_index % 7), speaker.name)
            trial_set.trials.append((speaker.name, path, "near-miss", "".join(map(str, digits))))


def build_long_speech_set(trial_set):
    """Free speech of 8 s, the maximum attempt length, against profiles enrolled from 10 s."""
    speakers = list_directory(DEV_DIRECTORY / "read")
    segment_length = 8 * SAMPLE_RATE
    for speaker in speakers:
        enrollment_session, *test_sessions = map(read_audio, list_directory(speaker))
        add_enrollment(trial_set, speaker.name, "free", enrollment_session[: 10 * SAMPLE_RATE], speaker)
        segments = [
            session[offset : offset + segment_length]
            for session in test_sessions
            for offset in range(0, len(session) - segment_length, segment_length)
        ]
        for index in trial_set.rng.permutation(len(segments))[:10]:
            path = trial_set.record(segments[index], speaker.name)
            trial_set.trials += create_speaker_trials(speakers, speaker, path)


def apply_fixed_position_condition(trial_set):
    """Use one room and microphone response for all recordings, so that the channel does not identify a speaker."""
    draw_conditions = trial_set.draw
    fixed = draw_conditions(10)
    trial_set.draw = lambda min_snr_db: draw_conditions(min_snr_db)._replace(room=fixed.room, colour_db=fixed.colour_db)
    trial_set.at_door = True


# A set is named KIND-CONDITION, and its name seeds its random generator.
BUILDERS = {
    "word": build_single_word_set,
    "swapped": build_swapped_word_set,
    "talk": build_talk_set,
    "paced": build_tempo_set,
    "extra": build_extra_digit_set,
    "long": build_long_speech_set,
}
DEFAULT_SETS = [
    *(f"{kind}-{condition}" for kind in ("word", "swapped", "talk", "extra") for condition in ("clean", "door")),
    "paced-clean",
    "long-clean",
    "long-spot",
]


def main():
    for set_name in sys.argv[3:] or DEFAULT_SETS:
        kind, condition = set_name.split("-")
        trial_set = make_trials.TrialSet(DEV_DIRECTORY, OUTPUT_DIRECTORY / set_name)
        if condition == "spot":
            apply_fixed_position_condition(trial_set)
        BUILDERS[kind](trial_set)
        trial_set.save()
        print(f"{set_name}: {len(trial_set.files)} files, {len(trial_set.trials)} trials", flush=True)


if __name__ == "__main__":
    main()
