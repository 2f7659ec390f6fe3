"""Greet the first enrolled person who speaks into the default microphone.

Enroll somebody with `edgeverify enroll NAME`, then run `python examples/microphone.py`.
"""

import sounddevice  # type: ignore[import-untyped]

import edgeverify as ev

BLOCK_SECONDS = 0.1


def main() -> None:
    store = ev.SpeakerStore()
    sample_rate = sounddevice.query_devices(kind="input")["default_samplerate"]
    verifier = ev.Verifier(store.model, store.load_voiceprints(), sample_rate=sample_rate)
    with sounddevice.RawInputStream(sample_rate, channels=1, dtype="int16", latency=BLOCK_SECONDS) as stream:
        print("Say anything, for about three seconds.", flush=True)
        while True:
            pcm, has_overflowed = stream.read(round(BLOCK_SECONDS * sample_rate))
            events = verifier.interrupt() if has_overflowed else []
            for event in events + verifier.feed(pcm):
                if isinstance(event, ev.Decision):
                    print(f"Hello, {event.name}." if event.accepted else event.reason.advice, flush=True)
                    if event.accepted:
                        return


if __name__ == "__main__":
    main()
