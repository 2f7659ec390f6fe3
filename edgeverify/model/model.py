"""A loaded model: configuration, UBM, networks and calibration."""

from dataclasses import dataclass, field

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import STEP_HOPS
from edgeverify.common.errors import MissingCalibrationError
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.model.calibration import Calibration, ModeCalibration
from edgeverify.model.config import ModelConfig
from edgeverify.model.extractor import SpeakerEmbeddingExtractor
from edgeverify.model.weights import NetworkWeights, SpeakerNetworkWeights, validate_network, validate_shape
from edgeverify.schema.modes import Mode


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that enrollment and verification need. Construction raises ValueError on inconsistent shapes."""

    config: ModelConfig
    cmvn_prior: Floats  # (2, feature dimension): the mean and variance from which each attempt's CMVN starts
    ubm: GaussianMixture
    vad_network: NetworkWeights
    acoustic_unit_network: NetworkWeights
    speaker_networks: tuple[SpeakerNetworkWeights, ...]  # empty, or the plain network and then the mean-normalized one
    name: str = ""
    # Keys voiceprint caches and calibrations: the SHA-256 of the weights file, combined with `second_pass`'s identity.
    hash: str = ""
    calibration: Calibration = field(default_factory=lambda: Calibration(""))
    second_pass: SpeakerEmbeddingExtractor | None = None  # rescores what the first pass nominates
    first_pass_calibration: Calibration | None = None  # with `second_pass`: the built-in model's, without overrides

    def __post_init__(self) -> None:
        dimension = self.config.frontend.feature_dimension
        means_shape = (self.ubm.weights.size, dimension)
        covariances_shape = (*means_shape, dimension) if self.ubm.has_full_covariance else means_shape
        validate_shape("cmvn_prior", self.cmvn_prior, (2, dimension))
        validate_shape("UBM means", self.ubm.means, means_shape)
        validate_shape("UBM covariances", self.ubm.covariances, covariances_shape)
        validate_network("vad_network", self.vad_network, output_dimension=STEP_HOPS)
        validate_network("acoustic_unit_network", self.acoustic_unit_network)

    def get_mode_calibration(self, mode: Mode, llr_only: bool) -> ModeCalibration:
        """Return the calibration of `mode`. A model without speaker networks always uses the LLR-only one."""
        calibration = self.calibration.get_modes(llr_only or not self.speaker_networks).get(mode)
        if calibration is None:
            raise MissingCalibrationError(f"The model {self.name} has no calibration for {mode} mode")
        return calibration
