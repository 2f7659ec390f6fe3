import io
import signal
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from edgeverify.audio.files import decode_flac, encode_flac, read_audio, read_blocks
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.demo.clips import get_clip_path
from tests.support.encoding import PipeReader, encode_audio

_HLS_PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.wav\n#EXT-X-ENDLIST\n"


def generate_chord(sample_rate, seconds=2.5):
    time = np.arange(round(sample_rate * seconds)) / sample_rate
    return sum(0.2 * np.sin(2 * np.pi * frequency * time) for frequency in (220, 1310, 3170)).astype(np.float32)


def assert_matches_chord(samples, tolerance):
    expected = generate_chord(16000)
    assert samples.dtype == np.float32
    assert len(samples) == len(expected)
    assert np.abs(samples - expected)[2000:-2000].max() < tolerance


@pytest.mark.parametrize("sample_rate", [8000, 12000, 16000, 22050, 44100, 48000, 96000])
def test_all_sample_rates_resample_to_same_signal(tmp_path, sample_rate):
    soundfile.write(tmp_path / "a.wav", generate_chord(sample_rate), sample_rate, "FLOAT")
    assert_matches_chord(read_audio(tmp_path / "a.wav"), 0.005)


@pytest.mark.parametrize("sample_rate", [16000, 44100])
def test_mp3_is_continuous_across_blocks(tmp_path, sample_rate):
    soundfile.write(tmp_path / "a.mp3", generate_chord(sample_rate), sample_rate)
    expected = soxr.resample(soundfile.read(tmp_path / "a.mp3", dtype="float32")[0], sample_rate, 16000)
    assert np.abs(read_audio(tmp_path / "a.mp3") - expected)[2000:-2000].max() < 0.005


@pytest.mark.parametrize(("container", "subtype", "channel_count"), [("WAV", "PCM_16", 1), ("WAVEX", "PCM_24", 2)])
@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (0x80000024, 0x80000000)]
)
def test_wav_with_placeholder_chunk_sizes_is_read_to_end(
    tmp_path, container, subtype, channel_count, riff_size, data_size
):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.tile(generate_chord(16000)[:, None], channel_count), 16000, subtype, format=container)
    wav = bytearray(path.read_bytes())
    struct.pack_into("<I", wav, 4, riff_size)
    struct.pack_into("<I", wav, wav.index(b"data") + 4, data_size)
    path.write_bytes(wav)
    assert_matches_chord(read_audio(path, max_seconds=60), 1e-4)
    assert path.read_bytes() == wav


def test_pipe_with_arecord_header_is_read_to_end(tmp_path):
    soundfile.write(tmp_path / "a.wav", generate_chord(48000), 48000)
    wav = bytearray((tmp_path / "a.wav").read_bytes())
    struct.pack_into("<I", wav, 40, 0x80000000)
    script = "from edgeverify.audio.files import *; print(len(read_audio(STANDARD_INPUT, max_seconds=60)))"
    assert subprocess.check_output([sys.executable, "-c", script], input=wav) == b"40000\n"


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "mp3"), ("ipod", "aac"), ("webm", "libopus"), ("adts", "aac"), ("flac", "flac")]
)
def test_compressed_file_is_read_to_end(container, codec):
    """Except for M4A, which needs to seek, the encoder writes to a pipe and so declares no length."""
    data = encode_audio(generate_chord(48000, 10), 48000, container, codec, is_seekable=container == "ipod")
    samples = read_audio(io.BytesIO(data))
    assert 160000 <= len(samples) < 161000
    assert samples[-8000:-2000].std() == pytest.approx(generate_chord(16000).std(), rel=0.1)


def test_variable_bit_rate_mp3_without_length_header_is_read_to_end():
    """The loud start has a high bit rate, from which the estimated duration is far too short."""
    noise = np.random.default_rng(0).normal(0, 0.2, 44100).astype(np.float32)
    buffer = io.BytesIO()
    soundfile.write(buffer, np.pad(noise, (0, 9 * 44100)), 44100, format="MP3", bitrate_mode="VARIABLE")
    assert b"Xing" in buffer.getvalue()
    assert len(read_audio(io.BytesIO(buffer.getvalue().replace(b"Xing", bytes(4))))) >= 160000


@pytest.mark.parametrize(("container", "subtype"), [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)])
def test_concatenated_files_are_read_to_end(container, subtype):
    links = [io.BytesIO(), io.BytesIO()]
    for link in links:
        soundfile.write(link, generate_chord(16000), 16000, subtype, format=container)
    assert 80000 <= len(read_audio(io.BytesIO(b"".join(link.getvalue() for link in links)))) < 83000


def test_opus_from_16_khz_keeps_its_top_band():
    path = get_clip_path("ada-free")
    expected = soundfile.read(path, dtype="float32")[0]
    assert (read_audio(path) - expected).var() < 1e-5 * expected.var()


@pytest.mark.parametrize("container", ["WAV", "AU"])
def test_g726_is_rejected(tmp_path, container):
    soundfile.write(tmp_path / "audio", generate_chord(16000, 1), 16000, "G721_32", format=container)
    with pytest.raises(EdgeVerifyError, match="convert it to PCM"):
        read_audio(tmp_path / "audio")


def test_flac_with_corrupt_frame_is_rejected():
    data = bytearray(encode_flac(generate_chord(16000)))
    data[len(data) // 2] ^= 0xFF
    with pytest.raises(EdgeVerifyError, match="damaged"):
        read_audio(io.BytesIO(data))


@pytest.mark.parametrize("playlist", ["ffconcat version 1.0\nfile a.wav\n", _HLS_PLAYLIST])
def test_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", generate_chord(16000), 16000)
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(EdgeVerifyError, match="not readable as audio"):
        read_audio("list.m3u8")


def test_ffmpeg_protocol_prefix_is_part_of_the_file_name(tmp_path):
    soundfile.write(tmp_path / "a.wav", generate_chord(16000), 16000)
    with pytest.raises(EdgeVerifyError, match="No such file"):
        read_audio(f"file:{tmp_path / 'a.wav'}")


def test_file_objects_give_same_samples_as_path_and_stay_open():
    path = get_clip_path("ada-free")
    written_buffer = io.BytesIO()
    written_buffer.write(path.read_bytes())  # leaves the position at the end
    with path.open("rb") as opened_file:
        for file in (opened_file, written_buffer, PipeReader(path.read_bytes())):
            np.testing.assert_array_equal(read_audio(file), read_audio(path))
            assert not file.closed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((bytes(500000),), "path must be"),
        (("a" * 500000,), "at most 4096 non-null"),
        (("a\0",), "at most 4096 non-null"),
        ((np.zeros(16000),), "path must be"),
        ((None,), "path must be"),
        ((io.StringIO("text"),), "mode 'rb'"),
        ((io.BytesIO(),), "empty"),
        (("a.wav", "60"), "max_seconds"),
        (("a.wav", 60, "left"), "channel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_argument_gives_short_error(arguments, message):
    with pytest.raises(EdgeVerifyError, match=message) as error_info:
        read_audio(*arguments)
    assert len(str(error_info.value)) < 150


@pytest.mark.parametrize("first_bytes", [b"\xff\xff", b"\xff\xfb", b"\xff\xf1"])
def test_headerless_pcm_on_pipe_is_rejected_early(first_bytes):
    pcm = (read_audio(get_clip_path("ada-enroll-free")) * 32767).astype("<i2").tobytes()
    pipe = PipeReader(first_bytes + pcm)
    with pytest.raises(EdgeVerifyError, match="pipe WAV with its header"):
        read_audio(pipe)
    assert pipe.byte_count <= 2**16


def test_mp3_with_cover_art_is_read_from_pipe():
    tag = b"ID3\3\0\0" + bytes([0, 16, 0, 0]) + bytes(16 << 14)  # the size has 7 bits per byte
    assert len(read_audio(PipeReader(tag + encode_audio(generate_chord(16000), 16000, "mp3", "mp3")))) >= 40000


def test_interrupt_during_read_is_raised(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))

    class InterruptedPipe(PipeReader):
        def read(self, size):
            if self.byte_count > 70000:
                signal.raise_signal(signal.SIGINT)
            return super().read(size)

    with pytest.raises(KeyboardInterrupt):
        read_audio(InterruptedPipe(encode_audio(generate_chord(16000, 5), 16000, "wav", "pcm_s16le")))


def test_daemon_and_stored_takes_do_not_load_ffmpeg():
    script = (
        "import sys, numpy, edgeverify.cli.commands.run, edgeverify.daemon.loop, edgeverify.daemon.self_test; "
        "from edgeverify.audio.files import *; decode_flac(encode_flac(numpy.zeros(99)), 99); "
        "print('av' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def test_file_over_max_seconds_is_rejected_before_decoding(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(16000 * 61), 16000)
    with pytest.raises(EdgeVerifyError, match="limit of 1 min"):
        next(read_blocks(tmp_path / "a.flac", max_seconds=60))


def test_peak_memory_is_independent_of_duration(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(48000 * 120, np.int16), 48000)
    read_audio(get_clip_path("ada-phrase"))  # imports the decoder
    tracemalloc.start()
    assert sum(map(len, read_blocks(tmp_path / "a.wav"))) == 16000 * 120
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**20


def test_flac_preserves_low_level_and_normalizes_peak_above_full_scale():
    low_level_samples = generate_chord(16000) / 1000
    assert (
        np.abs(decode_flac(encode_flac(low_level_samples), len(low_level_samples)) - low_level_samples).max() < 2**-23
    )
    over_range_samples = np.array([1.5, -0.6] * 50, np.float32)
    np.testing.assert_allclose(decode_flac(encode_flac(over_range_samples), 100), over_range_samples / 1.5, atol=1e-6)
