"""In-memory configuration, weights, calibration and voiceprints."""
