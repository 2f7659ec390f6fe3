"""The programs in examples/ and in the Python blocks of the docs, and the files that they read."""

import re

import soundfile

from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import DEMO_PROMPT
from tests.support.environment import REPOSITORY_ROOT
from tests.support.speech import read_demo_clip

_CLIP_NAMES_BY_PATH = {
    "ada.wav": "ada-enroll-free",
    "ben.wav": "ben-enroll-free",
    "visitor.wav": "ada-free",
    "answer.wav": f"ada-digits-{DEMO_PROMPT}",
    **{
        f"digits/{digit}-{index + 1}.wav": f"ada-enroll-digit-{digit}-{index}"
        for digit in range(10)
        for index in range(3)
    },
}


def read_example_sources():
    """Return each program's source by its repository path. The blocks of one page form one program."""
    sources = {path: path.read_text() for path in sorted(REPOSITORY_ROOT.glob("examples/**/*.py"))}
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]:
        if blocks := re.findall(r"^```python\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE):
            sources[path] = "\n".join(blocks)
    return {str(path.relative_to(REPOSITORY_ROOT)): source for path, source in sources.items()}


def write_example_script(directory, example_path, source):
    """Write `source` into `directory` under a name that is derived from `example_path`, and return its path."""
    script_path = directory / (re.sub(r"\W", "_", example_path) + ".py")
    script_path.write_text(source)
    return script_path


def write_example_recordings(directory):
    """Write the audio files that the docs name."""
    for path, clip_name in _CLIP_NAMES_BY_PATH.items():
        (directory / path).parent.mkdir(exist_ok=True)
        soundfile.write(directory / path, read_demo_clip(clip_name), SAMPLE_RATE)
