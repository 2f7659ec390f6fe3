"""The sample rate and time units."""

SAMPLE_RATE = 16000  # Hz
HOP_SAMPLES = 160  # frame shift, 10 ms
HOP_SECONDS = HOP_SAMPLES / SAMPLE_RATE
WINDOW_SAMPLES = 400  # frame length, 25 ms

# A step (40 ms) is the output period of every network, including the VAD.
STEP_HOPS = 4
STEP_SAMPLES = STEP_HOPS * HOP_SAMPLES
STEP_SECONDS = STEP_HOPS * HOP_SECONDS

DAY_SECONDS = 86400.0
