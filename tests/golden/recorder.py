"""Record the golden outputs: `make golden`, or `python -m tests.golden.recorder [OUTPUT_DIRECTORY]`.

The recorder uses only the documented Python interface and the command line, so it runs against any release. To record
from another checkout, run it in that checkout's root with this repository on PYTHONPATH.
"""

import contextlib
import io
import json
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import edgeverify
from tests.support.digits import DIGIT_WORDS
from tests.support.environment import CORPUS_DIRECTORY, EDGEVERIFY_COMMAND, REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.virtual_microphone import open_virtual_microphone

GOLDEN_DIRECTORY = Path(__file__).parent
CLIP_DIRECTORY = REPOSITORY_ROOT / "edgeverify" / "demo" / "synthetic"

_SAMPLE_RATE = 16000
_BLOCK_SAMPLES = 4000
_DECIMAL_PLACES = 4
_PROGRESS_SAMPLE_COUNT = 2  # `Progress` events stored whole, for each trial; all of them enter the means
_DAEMON_START_TIMEOUT_SECONDS = 240  # allows for compilation with an empty numba cache
# The daemon treats digital silence as a microphone fault.
_NOISE_COMMAND = "pacat -d mic --raw --format=s16le --rate=16000 --channels=1 --volume=5000 /dev/urandom"
_PROMPT = "40719"
_PASSPHRASE = ("enable", "open", "forward")
_OTHER_PHRASE = ("previous", "options", "send")

# Label -> (model name, llr_only)
_SYSTEMS = {"default": ("default", False), "llr_only": ("default", True), "classic": ("classic", False)}
_DEMO_CLIP_NAMES = {
    "free": ("ada-free", "ben-free", "stranger-free"),
    "phrase": ("ada-phrase", "ben-phrase", "ada-other-phrase"),
    "challenge": (f"ada-digits-{_PROMPT}", "ada-digits-62583"),
}
_DECISION_FIELDS = ("decision", "reason", "name", "candidate", "seconds", "speech_seconds", "score", "llr")
_PROGRESS_FIELDS = (
    "seconds",
    "level_dbfs",
    "speech",
    "speech_seconds",
    "candidate",
    "frame_llrs",
    "llr",
    "score",
    "accept_at",
    "reject_at",
)

Outputs = dict[str, Any]


class Trial(NamedTuple):
    label: str
    mode: str
    samples: np.ndarray


def record_demo_events() -> Outputs:
    """Return the verifier's events for each demo clip and system."""
    takes = {
        name: [
            edgeverify.Take(edgeverify.read_audio(path), mode, digit)
            for mode in _DEMO_CLIP_NAMES
            for path, digit in _list_demo_takes(name, mode)
        ]
        for name in ("ada", "ben")
    }
    trials = [
        Trial(clip_name, mode, edgeverify.read_audio(_get_clip_path(clip_name)))
        for mode, clip_names in _DEMO_CLIP_NAMES.items()
        for clip_name in clip_names
    ]
    return _record_trials(takes, trials)


def record_corpus_events(corpus_directory: Path) -> Outputs:
    """Return the verifier's events for real speech: in each mode, two enrolled speakers and one impostor."""
    takes = {}
    trials = []
    for speaker, is_enrolled in ("libri-1462", True), ("libri-1272", True), ("libri-1673", False):
        sessions = sorted((corpus_directory / "dev/read" / speaker).iterdir())
        if is_enrolled:
            takes[speaker] = [edgeverify.Take(edgeverify.read_audio(sessions[0])[: 20 * _SAMPLE_RATE])]
        trials.append(Trial(speaker, "free", edgeverify.read_audio(sessions[-1])[: 6 * _SAMPLE_RATE]))

    for speaker, passphrase in ("ar-14", _PASSPHRASE), ("ar-13", _OTHER_PHRASE), ("ar-22", None):
        directory = corpus_directory / "dev/words/arabic" / speaker
        if passphrase:
            takes[speaker] = [edgeverify.Take(_read_words(directory, passphrase, take), "phrase") for take in (1, 2, 3)]
            takes[speaker] += [
                edgeverify.Take(_read_words(directory, [word], take), "challenge", digit)
                for digit, word in enumerate(DIGIT_WORDS)
                for take in (1, 2, 3)
            ]
        trials.append(Trial(speaker, "phrase", _read_words(directory, passphrase or _PASSPHRASE, 7)))
        trials.append(Trial(speaker, "challenge", _read_digits(directory, _PROMPT)))

    directory = corpus_directory / "dev/words/arabic/ar-14"
    trials.append(Trial("ar-14, one wrong word", "phrase", _read_words(directory, ("enable", "send", "forward"), 7)))
    trials.append(Trial("ar-14, one wrong digit", "challenge", _read_digits(directory, "40219")))
    trials.append(Trial("ar-14, extra digits", "challenge", _read_digits(directory, f"25{_PROMPT}38")))
    return _record_trials(takes, trials)


def record_command_outputs(work_directory: Path) -> Outputs:
    """Return the exit code and JSON of `list`, `verify`, `scan`, `eval` and `bench`, run in `work_directory`."""
    state_option = ("--state", work_directory / "state")
    for name, mode in ("ada", "free"), ("ada", "phrase"), ("ada", "challenge"), ("ben", "free"):
        _enroll_demo_speaker(name, mode, state_option)

    outputs = {}
    for mode, clip_names in _DEMO_CLIP_NAMES.items():
        options = ("--mode", mode, *(("--prompt", _PROMPT) if _get_prompt(mode) else ()), *state_option)
        for clip_name in clip_names:
            path = _get_clip_path(clip_name)
            outputs[f"verify {clip_name}"] = _record_json_lines("verify", path, *options, "--json")
        outputs[f"scan {clip_names[0]}"] = _record_json_lines("scan", _get_clip_path(clip_names[0]), *options)
        trial_set = _write_demo_trial_set(work_directory / mode, mode)
        outputs[f"eval {mode}"] = _record_json_lines("eval", trial_set, *state_option, "--json")
    outputs["verify ada-free --llr-only"] = _record_json_lines(
        "verify", _get_clip_path("ada-free"), "--llr-only", *state_option, "--json"
    )

    _run_command("enable", "ada", "--until", "2999-12-31", *state_option)
    _run_command("disable", "ben", *state_option)
    outputs["list"] = _record_json_lines("list", *state_option, "--json")
    outputs["verify ben-free, disabled"] = _record_json_lines(
        "verify", _get_clip_path("ben-free"), *state_option, "--json"
    )
    # Timings vary between runs, so only the keys are recorded.
    _, timings = _record_json_lines("bench", "--seconds", 1, "--json")
    outputs["bench keys"] = [list(timings), list(timings["seconds_a_hop"])]
    return outputs


def record_daemon_outputs(work_directory: Path) -> Outputs:
    """Return the exit code and JSON of `status` and `list`, as served by a dry-run daemon. Needs PulseAudio."""
    state_option = ("--state", work_directory / "state")
    _enroll_demo_speaker("ada", "phrase", state_option)
    _enroll_demo_speaker("ben", "free", state_option)
    config_path = work_directory / "door.toml"
    config_path.write_text('[door]\nmode = "phrase"\n[microphone]\ndevice = "mic"\n[lock]\nline = "dry-run"\n')
    log_path = work_directory / "daemon.log"
    command = [*EDGEVERIFY_COMMAND, "run", "--config", config_path, *state_option]
    with (
        open_virtual_microphone(work_directory) as microphone,
        subprocess.Popen(_NOISE_COMMAND.split(), env=microphone.env) as noise_source,
        log_path.open("w") as log_file,
        subprocess.Popen(command, env=microphone.env, stdout=log_file) as daemon,
    ):
        try:
            wait_until(
                lambda: '"started"' in log_path.read_text() or daemon.poll() is not None, _DAEMON_START_TIMEOUT_SECONDS
            )
            exit_code, status = _record_json_lines("status", *state_option, "--json")
            for key in "uptime_seconds", "gaps":  # these depend on timing
                status[key] = type(status[key]).__name__
            return {"status": [exit_code, status], "list": _record_json_lines("list", *state_option, "--json")}
        finally:
            daemon.terminate()
            noise_source.terminate()


def _get_clip_path(clip_name: str) -> Path:
    return CLIP_DIRECTORY / f"{clip_name}.opus"


def _get_prompt(mode: str) -> str | None:
    return _PROMPT if mode == "challenge" else None


def _list_demo_takes(name: str, mode: str) -> list[tuple[Path, int | None]]:
    """Return (path, digit) for each enrollment clip of the demo speaker `name` in `mode`."""
    if _get_prompt(mode):
        paths = sorted(CLIP_DIRECTORY.glob(f"{name}-enroll-digit-*.opus"))
        return [(path, int(path.stem.split("-")[3])) for path in paths]
    return [(path, None) for path in sorted(CLIP_DIRECTORY.glob(f"{name}-enroll-{mode}*.opus"))]


def _read_words(speaker_directory: Path, words: Sequence[str], take_number: int) -> np.ndarray:
    """Concatenate one take of each of `words`, pad it with silence, and add seeded noise at -80 dBFS."""
    clips = [edgeverify.read_audio(speaker_directory / word / f"{take_number:02}.opus") for word in words]
    samples = np.pad(np.concatenate(clips), (_SAMPLE_RATE // 2, _SAMPLE_RATE))
    # Unlike `Generator`, `RandomState` guarantees the same stream in every numpy release.
    return samples + np.random.RandomState(take_number).normal(0, 1e-4, len(samples)).astype(np.float32)


def _read_digits(speaker_directory: Path, digits: str) -> np.ndarray:
    return _read_words(speaker_directory, [DIGIT_WORDS[int(digit)] for digit in digits], 7)


def _record_trials(takes: dict[str, list[edgeverify.Take]], trials: Sequence[Trial]) -> Outputs:
    """Verify each trial with each system, against every speaker of `takes` who is enrolled in the trial's mode."""

    @cache
    def enroll_speakers(model_name: str) -> tuple[edgeverify.Model, dict[str, edgeverify.Voiceprint]]:
        model = edgeverify.load_model(model_name)
        return model, {name: edgeverify.enroll(model, name, takes[name]) for name in takes}

    outputs = {}
    for system, (model_name, llr_only) in _SYSTEMS.items():
        model, voiceprints = enroll_speakers(model_name)
        for label, mode, samples in trials:
            candidates = [voiceprints[name] for name in takes if any(take.mode == mode for take in takes[name])]
            verifier = edgeverify.Verifier(
                model, candidates, mode, prompt=_get_prompt(mode), llr_only=llr_only, progress=True
            )
            events = []
            for start in range(0, len(samples), _BLOCK_SAMPLES):
                events += verifier.feed(samples[start : start + _BLOCK_SAMPLES])
            outputs[f"{system}: {mode}: {label}"] = _summarize_events(events + verifier.finish())
    return outputs


def _summarize_events(events: Sequence[Any]) -> Outputs:
    """Keep every `Started` and `Decision` with its index, and reduce `Progress` to counts, means and a few samples."""
    attempt_events = []
    for index, event in enumerate(events):
        if isinstance(event, edgeverify.Started):
            attempt_events.append([index, "started", event.seconds])
        elif isinstance(event, edgeverify.Decision):
            attempt_events.append([index, *(getattr(event, field) for field in _DECISION_FIELDS)])

    progress = [event for event in events if isinstance(event, edgeverify.Progress)]
    in_attempt = [event for event in progress if event.candidate is not None]
    series = {
        field: [value for event in progress if (value := getattr(event, field)) is not None]
        for field in _PROGRESS_FIELDS
        if field not in ("candidate", "frame_llrs")
    }
    series["frame_llrs"] = [llr for event in progress for llr in event.frame_llrs]
    sampled = [
        in_attempt[len(in_attempt) * (index + 1) // (_PROGRESS_SAMPLE_COUNT + 1)]
        for index in range(_PROGRESS_SAMPLE_COUNT if in_attempt else 0)
    ]
    return {
        "events": attempt_events,
        "candidate_counts": dict(Counter(event.candidate for event in in_attempt)),
        "progress_counts_and_means": {
            field: [len(values), float(np.mean(values)) if values else None] for field, values in series.items()
        },
        "progress_samples": [[getattr(event, field) for field in _PROGRESS_FIELDS] for event in sampled],
    }


def _run_command(*arguments: object) -> tuple[int, str]:
    """Run `python -m edgeverify` in this process, which avoids its startup time. Return the exit code and stdout."""
    exit_code = 0
    argv = ["edgeverify", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            runpy.run_module("edgeverify", run_name="__main__")
        except SystemExit as error:
            exit_code = error.code or 0
    assert exit_code in (0, 1), f"{argv} exited with code {exit_code}"
    return exit_code, stdout.getvalue()


def _record_json_lines(*arguments: object) -> list[Any]:
    """Return a command's exit code, followed by each JSON line of its stdout."""
    exit_code, stdout = _run_command(*arguments)
    return [exit_code, *map(json.loads, stdout.splitlines())]


def _enroll_demo_speaker(name: str, mode: str, state_option: Sequence[object]) -> None:
    paths, digits = zip(*_list_demo_takes(name, mode), strict=True)
    digits_option = ("--digits", "".join(map(str, digits))) if _get_prompt(mode) else ()
    _run_command("enroll", name, *paths, "--mode", mode, *digits_option, *state_option)


def _write_demo_trial_set(directory: Path, mode: str) -> Path:
    """Write a trial set of the demo clips in `mode` to `directory`, and return `directory`."""
    trials = {
        "free": [
            (name, f"{speaker}-free", "target" if speaker == name else "impostor")
            for name in ("ada", "ben")
            for speaker in ("ada", "ben", "stranger")
        ],
        "phrase": zip(["ada"] * 3, _DEMO_CLIP_NAMES["phrase"], ("target", "impostor", "wrong-words"), strict=True),
        "challenge": [
            ("ada", f"ada-digits-{_PROMPT}", "target"),
            ("ada", "ada-digits-62583", "replay"),
            ("ada", "ben-phrase", "impostor"),
        ],
    }[mode]
    enrollment_rows = [
        (name, mode, path, digit) for name in ("ada", "ben") for path, digit in _list_demo_takes(name, mode)
    ]
    trial_rows = [(name, _get_clip_path(clip_name), label, _PROMPT) for name, clip_name, label in trials]
    directory.mkdir()
    for filename, rows in {
        "enroll.tsv": [("profile", "mode", "path", "digit"), *enrollment_rows],
        "trials.tsv": [("profile", "path", "label", "prompt"), *trial_rows],
    }.items():
        (directory / filename).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return directory


def _serialize_outputs(outputs: Outputs) -> str:
    """Return JSON with one line for each entry, so that a diff names the entries that changed."""
    rounded = json.loads(json.dumps(outputs), parse_float=lambda text: round(float(text), _DECIMAL_PLACES))
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in rounded.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _record_all() -> Iterator[tuple[str, Outputs]]:
    yield "demo_events.json", record_demo_events()
    yield "corpus_events.json", record_corpus_events(CORPUS_DIRECTORY)
    for filename, record_outputs in ("commands.json", record_command_outputs), ("daemon.json", record_daemon_outputs):
        with tempfile.TemporaryDirectory() as work_directory:
            yield filename, record_outputs(Path(work_directory))


def main() -> None:
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else GOLDEN_DIRECTORY
    print(f"Recording from {Path(edgeverify.__file__).parent}")
    for filename, outputs in _record_all():
        (output_directory / filename).write_text(_serialize_outputs(outputs))
        print(f"Wrote {output_directory / filename}")


if __name__ == "__main__":
    main()
