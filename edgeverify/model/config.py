"""The configuration stored in a model file. Field order and `field(name=...)` keys are part of the file's hash."""

from msgspec import Struct, field

from edgeverify.common.constants import SAMPLE_RATE

FBANK_BAND_COUNT = 64  # mel bands of every network's input
MAX_MEL_BAND_COUNT = 32  # the row width of the MFCC kernel's buffers
MAX_DELTA_ORDER = 2  # limited by the front end's one-step lookahead


def _validate_range(name: str, value: float, minimum: float, maximum: float = float("inf")) -> None:
    if not minimum <= value <= maximum:
        expected = f"at least {minimum}" if maximum == float("inf") else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {expected}, got {value}")


class FrontendConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """MFCC and CMVN parameters of the GMM's features."""

    mel_band_count: int = field(default=24, name="mel_bands")
    cepstrum_count: int = field(default=20, name="cepstra")  # including c0
    delta_order: int = 1
    low_hz: float = 60.0
    high_hz: float = 7600.0
    pre_emphasis: float = 0.97
    cmvn_prior_hops: float = field(default=30.0, name="prior_hops")  # the weight of the CMVN prior, in speech hops

    def __post_init__(self) -> None:
        _validate_range("mel_band_count", self.mel_band_count, 1, MAX_MEL_BAND_COUNT)
        _validate_range("cepstrum_count", self.cepstrum_count, 1, self.mel_band_count)
        _validate_range("delta_order", self.delta_order, 0, MAX_DELTA_ORDER)
        _validate_range("low_hz", self.low_hz, 0)
        _validate_range("high_hz", self.high_hz, self.low_hz + 1, SAMPLE_RATE // 2)
        _validate_range("pre_emphasis", self.pre_emphasis, 0, 1)
        _validate_range("cmvn_prior_hops", self.cmvn_prior_hops, 0)

    @property
    def feature_dimension(self) -> int:
        """The length of one frame: cepstra and their deltas."""
        return self.cepstrum_count * (1 + self.delta_order)


class LayerConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """One causal convolution over time and mel bands."""

    channels: int
    taps: int = 1  # kernel size along time
    stride: int = 1
    dilation: int = 1
    band_taps: int = 0  # kernel size along bands; 0 is fully connected across all bands
    band_stride: int = 1
    residual: bool = False  # add the input before the activation
    linear: bool = False  # no ReLU

    def __post_init__(self) -> None:
        for name in ("channels", "taps", "stride", "dilation", "band_stride"):
            _validate_range(name, getattr(self, name), 1)
        if self.band_taps < 0 or (self.band_taps and self.band_taps % 2 == 0):
            raise ValueError(f"band_taps must be 0 or a positive odd number, got {self.band_taps}")

    def count_output_bands(self, input_band_count: int) -> int:
        """Return the number of bands that the layer outputs for `input_band_count` input bands."""
        return input_band_count // self.band_stride if self.band_taps else 1

    def compute_patch_size(self, input_band_count: int, input_channel_count: int) -> int:
        """Return the number of input values that one time tap reads for one output band."""
        return (self.band_taps or input_band_count) * input_channel_count


class AdaptationConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Parameters of the MAP adaptation of the UBM to a speaker."""

    relevance_factor: float = field(default=16.0, name="relevance")
    # Lower, because a phrase or the digits occupy few components, and the same ones in every attempt.
    text_dependent_relevance_factor: float = field(default=4.0, name="word_relevance")
    adapt_weights: bool = field(default=False, name="weights")
    adapt_variances: bool = field(default=False, name="variances")
    # Adaptation coefficients of the weights and of the means. If set, the fields above are ignored.
    fixed_coefficients: tuple[float, float] | None = field(default=None, name="fixed_shares")

    def __post_init__(self) -> None:
        _validate_range("relevance_factor", self.relevance_factor, 0)
        _validate_range("text_dependent_relevance_factor", self.text_dependent_relevance_factor, 0)
        for coefficient in self.fixed_coefficients or ():
            _validate_range("fixed_coefficients", coefficient, 0, 1)


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Feature extraction, adaptation and GMM scoring parameters."""

    frontend: FrontendConfig = field(default=FrontendConfig(), name="front_end")
    adaptation: AdaptationConfig = AdaptationConfig()
    top_component_count: int | None = field(default=5, name="top_components")  # None scores every component

    def __post_init__(self) -> None:
        if self.top_component_count is not None:
            _validate_range("top_component_count", self.top_component_count, 1)
