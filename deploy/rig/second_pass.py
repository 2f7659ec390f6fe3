"""Print the decisions of `campplus` on the demo's passphrase clips, for comparison between machines.

Scores go to stderr. Emulated inference is slow, so only phrase mode is enrolled.

Usage: second_pass.py CAMPPLUS.onnx
"""

import sys
import tempfile
from pathlib import Path

from edgeverify import Verifier, enroll, load_model, read_audio
from edgeverify.demo.clips import DEMO_TRIALS, get_clip_path, load_enrollment_takes
from edgeverify.installation.installer import install_model
from edgeverify.schema.events import select_final_decision


def main() -> None:
    with tempfile.TemporaryDirectory() as state_directory:
        install_model(Path(state_directory), "campplus", Path(sys.argv[1]).read_bytes())
        model = load_model("campplus", Path(state_directory))
        voiceprint = enroll(model, "ada", [take for take in load_enrollment_takes("ada") if take.mode == "phrase"])
        for trial in (trial for trial in DEMO_TRIALS if trial.mode == "phrase"):
            verifier = Verifier(model, [voiceprint], trial.mode)
            events = verifier.feed(read_audio(get_clip_path(trial.clip_name))) + verifier.finish()
            decision = select_final_decision(events)
            print(trial.mode, trial.clip_name, decision.reason.value, decision.seconds)
            print(trial.mode, trial.clip_name, f"score {decision.score:.3f}", file=sys.stderr)


if __name__ == "__main__":
    main()
