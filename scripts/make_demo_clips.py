"""Synthesize the demo's clips. Needs `pip install piper-tts huggingface_hub soundfile soxr`.

Piper samples new noise for every utterance, so takes of the same text differ, and the output is not reproducible.
"""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "edgeverify" / "demo" / "synthetic"
SAMPLE_RATE = 16000
VOICE_FILES = {
    "ada": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "ben": "en/en_US/john/medium/en_US-john-medium.onnx",
    "stranger": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
ENROLLMENT_TEXT = (
    "The ferry leaves the harbour at dawn, when the gulls are still asleep on the roof of the fish market. "
    "My brother usually brings a flask of coffee, a thick blanket and far too many sandwiches. "
    "We watch the church tower shrink behind us, and argue about which island we should visit first. "
    "By noon the wind has changed, and everyone on board is looking for a patch of shade. "
    "We come home late, with sand in our shoes, and promise to do it all again before the summer ends."
)
FREE_SPEECH_TEXT = (
    "Hello, it is only me, back from the market with the shopping, and my hands are full, so please open up."
)
PHRASE = "Purple lanterns over the garden."
OTHER_PHRASE = "Seventeen biscuits in a jar."
DIGIT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PROMPT = "40719"
REPLAYED_PROMPT = "62583"
NOISE_STANDARD_DEVIATION = 3e-4

rng = np.random.default_rng(0)


@cache
def load_voice(speaker: str) -> PiperVoice:
    """Download and load the Piper voice of `speaker`, a key of VOICE_FILES."""
    hf_hub_download("rhasspy/piper-voices", f"{VOICE_FILES[speaker]}.json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", VOICE_FILES[speaker]))


def write_clip(speaker: str, clip_name: str, *utterances: str, length_scale: float = 1.0) -> None:
    """Synthesize `utterances` with 200 ms pauses, and add white noise, since no microphone outputs digital silence."""
    voice = load_voice(speaker)
    pause = np.zeros(SAMPLE_RATE // 5)
    config = SynthesisConfig(length_scale=length_scale, noise_scale=0.4, noise_w_scale=0.3)
    segments = [pause, pause]
    for utterance in utterances:
        for sentence in voice.synthesize(utterance, config):
            segments += [0.4 * soxr.resample(sentence.audio_float_array, sentence.sample_rate, SAMPLE_RATE), pause]
    samples = np.concatenate([*segments, pause, pause])
    samples += rng.normal(0, NOISE_STANDARD_DEVIATION, len(samples))
    path = OUTPUT_DIRECTORY / f"{speaker}-{clip_name}.opus"
    soundfile.write(path, samples, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.88)


def spell_digits(digits: str) -> list[str]:
    """Return one single-word sentence for each of `digits`."""
    return [f"{DIGIT_WORDS[int(digit)]}." for digit in digits]


def main() -> None:
    for speaker in "ada", "ben":
        write_clip(speaker, "enroll-free", ENROLLMENT_TEXT)
        write_clip(speaker, "phrase", PHRASE)
    for take_index in range(5):
        write_clip("ada", f"enroll-phrase-{take_index}", PHRASE, length_scale=0.94 + 0.03 * take_index)
    for digit in "0123456789":
        for take_index in range(3):
            clip_name = f"enroll-digit-{digit}-{take_index}"
            write_clip("ada", clip_name, *spell_digits(digit), length_scale=0.95 + 0.05 * take_index)
    for speaker in VOICE_FILES:
        write_clip(speaker, "free", FREE_SPEECH_TEXT)
    write_clip("ada", "other-phrase", OTHER_PHRASE)
    for prompt in PROMPT, REPLAYED_PROMPT:
        write_clip("ada", f"digits-{prompt}", *spell_digits(prompt))


if __name__ == "__main__":
    main()
