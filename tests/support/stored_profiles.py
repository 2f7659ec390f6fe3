"""Profiles written without the enrollment checks, as release 0.3.0 wrote them."""

import numpy as np

from edgeverify.audio.files import decode_flac, encode_flac
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.schema.profiles import Profile, StoredTake
from edgeverify.schema.takes import Take
from edgeverify.storage.profiles import ProfileStore, compute_flac_filename


def clip_take(take):
    """Return `take` amplified by 30 dB and hard-clipped."""
    samples = take.samples * (30 / np.abs(take.samples).max())
    return Take(np.clip(samples, -0.9, 0.9), take.mode, take.digit)


def store_unchecked_profile(state_directory, model, name, takes):
    """Store `takes`, and a valid cached voiceprint without a verdict."""
    store = ProfileStore(state_directory)
    flac_files = {}
    stored_takes = []
    decoded_takes = []
    for take in takes:
        flac_data = encode_flac(take.samples)
        filename = compute_flac_filename(flac_data)
        flac_files[filename] = flac_data
        stored_takes.append(StoredTake(filename, len(take.samples), take.mode, take.digit))
        decoded_takes.append(Take(decode_flac(flac_data, len(take.samples)), take.mode, take.digit))
    profile = Profile(name=name, enabled=True, until=None, takes=tuple(stored_takes))
    with store.acquire_write_lock():
        store.write_profile(profile, flac_files)
    voiceprint = build_voiceprint(model, name, decoded_takes)
    np.savez(store.get_cache_path(profile, f"{model.hash[:16]}.npz"), **voiceprint.to_arrays())
