import numpy as np

from edgeverify.kernels.elementary import exp, log


def test_log_matches_numpy():
    inputs = np.geomspace(1e-30, 1e30, 999, dtype=np.float32)
    np.testing.assert_allclose([log(x) for x in inputs], np.log(inputs, dtype=float), rtol=3e-7, atol=2e-7)


def test_exp_matches_numpy():
    inputs = np.linspace(-80, 80, 999, dtype=np.float32)
    np.testing.assert_allclose([exp(x) for x in inputs], np.exp(inputs, dtype=float), rtol=1e-5)


def test_exp_does_not_underflow():
    assert 0 < exp(np.float32(-1e9)) < 1e-34
