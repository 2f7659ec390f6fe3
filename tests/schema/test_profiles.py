import hashlib

import msgspec
import pytest

from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import ProfileTooLargeError
from edgeverify.schema.profiles import (
    MAX_PROFILE_SECONDS,
    MAX_PROFILE_TAKES,
    Profile,
    ProfileInfo,
    StoredTake,
    validate_profile_size,
)

PROFILE = Profile(name="ada", enabled=False, until=None, takes=(StoredTake("0" * 32 + ".flac", 16000, "free"),))


def test_digest_hashes_stored_keys():
    stored_takes = f'[{{"file":"{"0" * 32}.flac","frames":16000,"mode":"free","digit":null}}]'
    assert PROFILE.digest == hashlib.sha256(stored_takes.encode()).hexdigest()[:16]


def test_profile_info_encodes_documented_json_keys():
    encoded = msgspec.json.encode(ProfileInfo.from_profile(PROFILE, None))
    assert encoded == (
        b'{"name":"ada","modes":["free"],"until":null,"barred":"disabled","problem":null,"schedule":[],"checked":true}'
    )


@pytest.mark.parametrize("sample_counts", [[1] * MAX_PROFILE_TAKES, [MAX_PROFILE_SECONDS * SAMPLE_RATE]])
def test_size_limits_are_inclusive(sample_counts):
    validate_profile_size(sample_counts)
    with pytest.raises(ProfileTooLargeError, match="at most"):
        validate_profile_size([*sample_counts, 1])
