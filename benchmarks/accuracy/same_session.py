"""Measure free mode right after enrollment, on the same microphone: same_session.py SHARED

Each reader enrolls the first 20 s of their longest session, and is tested on each following 8 s.
"""

import sys
from pathlib import Path

from edgeverify import Decision, EdgeVerifyError, Take, Verifier, enroll, load_model, read_audio
from edgeverify.common.constants import SAMPLE_RATE

ENROLLMENT_SAMPLES = 20 * SAMPLE_RATE
TEST_SAMPLES = 8 * SAMPLE_RATE


def is_accepted(model, voiceprint, samples):
    verifier = Verifier(model, [voiceprint])
    return any(isinstance(event, Decision) and event.accepted for event in verifier.feed(samples) + verifier.finish())


def main():
    model = load_model("default")
    outcomes = []
    for directory in sorted(Path(sys.argv[1], "speech", "dev", "read").iterdir()):
        session = max(map(read_audio, directory.iterdir()), key=len)
        offsets = range(ENROLLMENT_SAMPLES, len(session) - TEST_SAMPLES + 1, TEST_SAMPLES)
        try:
            voiceprint = enroll(model, directory.name, [Take(session[:ENROLLMENT_SAMPLES])])
        except EdgeVerifyError as error:
            print(f"{directory.name}: {error}")
            outcomes += [False] * len(offsets)
            continue
        outcomes += [is_accepted(model, voiceprint, session[offset:][:TEST_SAMPLES]) for offset in offsets]
    print(f"accepted within 8 s: {sum(outcomes)} of {len(outcomes)}")


if __name__ == "__main__":
    main()
