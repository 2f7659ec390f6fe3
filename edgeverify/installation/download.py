"""The download of a pinned file from the Hugging Face Hub."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

from edgeverify.common.errors import EdgeVerifyError, ModelDownloadError

ENDPOINT_VARIABLE = "HF_ENDPOINT"
DEFAULT_ENDPOINT = "https://huggingface.co"
TIMEOUT_SECONDS = 30.0  # for each socket operation

_CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class HubFile:
    """A file at a fixed revision of a repository. `size` is in bytes."""

    repository: str
    revision: str
    name: str
    size: int
    sha256: str

    @property
    def url(self) -> str:
        endpoint = (os.environ.get(ENDPOINT_VARIABLE) or DEFAULT_ENDPOINT).rstrip("/")
        return f"{endpoint}/{self.repository}/resolve/{self.revision}/{self.name}"


def download_file(file: HubFile, report_progress: Callable[[int], None]) -> bytes:
    """Return the content of `file`, verified by size and SHA-256. `report_progress` gets the bytes received so far."""
    url = file.url
    if not url.startswith(("https://", "http://")):
        raise EdgeVerifyError(f"{ENDPOINT_VARIABLE} is not an HTTP URL: unset it, or write it like {DEFAULT_ENDPOINT}")
    data = bytearray()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            while len(data) <= file.size and (chunk := response.read(_CHUNK_BYTES)):
                data += chunk
                report_progress(len(data))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ModelDownloadError(f"cannot download {url} ({error})") from None
    if len(data) < file.size:
        raise ModelDownloadError(f"the download of {url} ended after {len(data)} of {file.size} bytes")
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise ModelDownloadError(f"the download of {url} does not have the SHA-256 {file.sha256}")
    return bytes(data)
