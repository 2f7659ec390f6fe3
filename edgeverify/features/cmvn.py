"""Online cepstral mean and variance normalization (CMVN) of one attempt's speech frames."""

import numpy as np

from edgeverify.common.arrays import Bools, Floats
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.weights import validate_shape

_TIME_CONSTANT_HOPS = np.float32(500)  # so that an earlier speaker, such as a radio, decays out of a long attempt
_VARIANCE_EPSILON = np.float32(1e-6)
_MEAN, _VARIANCE, _MEAN_WEIGHT, _VARIANCE_WEIGHT = range(4)  # rows of OnlineCmvn.state


class OnlineCmvn(KernelStruct):
    """Causal CMVN that starts from `prior` (2, dimension), the training mean and variance, weighted as `prior_hops`."""

    def __init__(self, prior: Floats, prior_hops: float) -> None:
        validate_shape("prior", prior, (2, prior.shape[-1]))
        self._initial_state = np.vstack([prior, np.full(prior.shape, prior_hops)]).astype(np.float32)
        self._initial_state[_MEAN_WEIGHT, 0] = 0  # c0 depends on the input gain, so its mean has no prior
        self.state = self._initial_state.copy()

    def reset(self) -> None:
        """Restore the prior."""
        self.state[:] = self._initial_state

    def normalize_frames(self, features: Floats, is_speech: Bools) -> Floats:
        """Return the normalized rows of `features` (hops, dimension) for which `is_speech` (hops,) is true."""
        validate_shape("features", features, (len(is_speech), self.state.shape[1]))
        out = np.empty_like(features)
        return out[: apply_cmvn(self, features, is_speech, out)]


@kernel
def apply_cmvn(cmvn: OnlineCmvn, features: Floats, is_speech: Bools, out: Floats) -> int:
    """Write the normalized speech rows of `features` (hops, dimension) to the start of `out`; return their count."""
    mean = cmvn.state[_MEAN]
    variance = cmvn.state[_VARIANCE]
    mean_weight = cmvn.state[_MEAN_WEIGHT]
    variance_weight = cmvn.state[_VARIANCE_WEIGHT]
    row_count = 0
    for hop in range(len(features)):
        if is_speech[hop]:
            frame = features[hop]
            row = out[row_count]
            for i in range(len(frame)):
                mean_weight[i] = min(mean_weight[i] + np.float32(1), _TIME_CONSTANT_HOPS)
                mean[i] += (frame[i] - mean[i]) / mean_weight[i]
            for i in range(len(frame)):
                deviation = frame[i] - mean[i]
                variance_weight[i] = min(variance_weight[i] + np.float32(1), _TIME_CONSTANT_HOPS)
                variance[i] += (deviation * deviation - variance[i]) / variance_weight[i]
            for i in range(len(frame)):
                row[i] = (frame[i] - mean[i]) / np.sqrt(variance[i] + _VARIANCE_EPSILON)
            row_count += 1
    return row_count
