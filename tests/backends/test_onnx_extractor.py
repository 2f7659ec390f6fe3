"""The ONNX extractor, with the real CAM++ model."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import get_clip_path


@pytest.fixture
def extractor(campplus):
    return campplus.second_pass


def read_clip(name, seconds=2):
    return read_audio(get_clip_path(name))[: seconds * 16000]


def test_same_speaker_scores_above_other_speakers(extractor):
    enrollment = extractor.extract_embedding(read_clip("ada-enroll-free", 12))  # two segments
    assert (enrollment.shape, enrollment.dtype) == ((extractor.dimension,), np.float32)
    assert np.linalg.norm(enrollment) == pytest.approx(1)
    target, *impostors = (
        extractor.extract_embedding(read_clip(f"{name}-free", 3)) @ enrollment for name in ("ada", "ben", "stranger")
    )
    assert target > max(impostors) + 0.15


def test_embedding_is_independent_of_gain_dc_offset_and_thread(extractor):
    samples = read_clip("ada-phrase")
    with ThreadPoolExecutor(4) as executor:
        expected, *others = executor.map(
            extractor.extract_embedding, [samples, samples * 1e-4, samples * 32768, samples / 30 + 0.05]
        )
    assert np.array(others) @ expected == pytest.approx(1, abs=1e-4)


def test_shortest_input_and_digital_silence_give_unit_length(extractor):
    for samples in read_clip("ada-free")[-extractor.min_sample_count :], np.zeros(16000, np.float32):
        assert np.linalg.norm(extractor.extract_embedding(samples)) == pytest.approx(1)


@pytest.mark.parametrize("samples", [np.ones(1679), np.ones((16000, 1)), np.full(16000, np.nan)], ids=np.shape)
def test_invalid_samples_are_rejected(extractor, samples):
    with pytest.raises(ValueError, match="samples"):
        extractor.extract_embedding(samples.astype(np.float32))


def test_session_is_lazy_starts_no_thread_and_has_bounded_memory(campplus_state_template):
    """onnxruntime's thread pools and its telemetry uploader would each add threads."""
    script = """if True:
        import os, re, sys, numpy, edgeverify
        def read_status(key):
            return int(re.search(rf"{key}:\\s*(\\d+)", open("/proc/self/status").read())[1])
        extractor = edgeverify.load_model(state=sys.argv[1]).second_pass
        assert "onnxruntime" not in sys.modules
        thread_count = read_status("Threads")
        noise = numpy.random.default_rng(0).random(30 * 16000, numpy.float32)
        extractor.extract_embedding(noise[:128000])
        initial_kilobytes = read_status("VmRSS")
        for sample_count in (*range(2000, 30000, 3100), len(noise)):
            extractor.extract_embedding(noise[:sample_count])
        print(read_status("Threads") - thread_count, read_status("VmRSS") - initial_kilobytes)
    """
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    guard = "import os, sys; sys.addaudithook(lambda event, arguments: event == 'import' and "
    guard += "arguments[0] == 'onnxruntime' and os.environ['ORT_DISABLE_TELEMETRY'])\n"  # KeyError aborts the import
    output = subprocess.check_output([sys.executable, "-c", guard + script, campplus_state_template], env=env)
    added_thread_count, added_kilobytes = map(int, output.split())
    assert added_thread_count == 0
    assert added_kilobytes < 20_000
