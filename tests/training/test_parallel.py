"""The process pool of the training stages."""

import os

import pytest

from edgeverify import EdgeVerifyError, read_audio
from edgeverify.training.parallel import map_in_processes


def test_closure_runs_in_workers_and_results_keep_order():
    offset = 100
    results = list(map_in_processes(lambda item: (item + offset, os.getpid()), range(50), "Adding"))
    assert [value for value, _ in results] == list(range(100, 150))
    assert os.getpid() not in {process_id for _, process_id in results}


def test_worker_error_reaches_caller(tmp_path):
    with pytest.raises(EdgeVerifyError, match=r"missing\.wav"):
        list(map_in_processes(read_audio, [tmp_path / "missing.wav"], "Decoding"))
