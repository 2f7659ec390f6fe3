"""The bundled synthetic clips: enrollment takes and demo trials."""

from dataclasses import dataclass
from pathlib import Path

from edgeverify.audio.files import read_audio
from edgeverify.common.arrays import Floats
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.prompts import DIGITS
from edgeverify.schema.takes import Take

CLIP_DIRECTORY = Path(__file__).parent / "synthetic"
ENROLLED_SPEAKERS = ("ada", "ben")
DEMO_PROMPT = "40719"


@dataclass(frozen=True)
class DemoTrial:
    """A test clip, the mode to verify it in, and the caption that the demo prints."""

    mode: Mode
    clip_name: str
    caption: str

    @property
    def prompt(self) -> str | None:
        return DEMO_PROMPT if MODE_CONFIGS[self.mode].requires_prompt else None


DEMO_TRIALS = (
    DemoTrial("free", "ada-free", "ada talks"),
    DemoTrial("free", "stranger-free", "a stranger says the same"),
    DemoTrial("phrase", "ada-phrase", "ada says her passphrase"),
    DemoTrial("phrase", "ben-phrase", "ben says ada's passphrase"),
    DemoTrial("phrase", "ada-other-phrase", "ada says something else"),
    DemoTrial("challenge", f"ada-digits-{DEMO_PROMPT}", f"asked for {' '.join(DEMO_PROMPT)}, ada answers"),
    DemoTrial("challenge", "ada-digits-62583", "a recording of ada's answer to other digits"),
)


def get_clip_path(clip_name: str) -> Path:
    """Return the path of the bundled clip `clip_name`, such as "ada-free"."""
    return CLIP_DIRECTORY / f"{clip_name}.opus"


def load_enrollment_takes(name: str) -> list[Take]:
    """Decode every enrollment take of `name`, one of `ENROLLED_SPEAKERS`."""

    def read_clips(kind: str) -> list[Floats]:
        return [read_audio(path) for path in sorted(CLIP_DIRECTORY.glob(f"{name}-enroll-{kind}*.opus"))]

    return [
        *(Take(samples, "free") for samples in read_clips("free")),
        *(Take(samples, "phrase") for samples in read_clips("phrase")),
        *(Take(samples, "challenge", digit) for digit in DIGITS for samples in read_clips(f"digit-{digit}")),
    ]
