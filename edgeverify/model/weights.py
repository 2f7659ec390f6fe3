"""Quantized network weights, and the shape checks that the kernels rely on in place of bounds checks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import STEP_HOPS
from edgeverify.model.config import FBANK_BAND_COUNT, LayerConfig

CHANNEL_MULTIPLE = 32  # the kernels pad every layer's output to a multiple of this


def validate_shape(name: str, array: NDArray[Any], expected_shape: tuple[int, ...]) -> None:
    """Raise ValueError, naming `name`, unless `array` has `expected_shape`."""
    if array.shape != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, got {array.shape}")


def _validate_channel_count(name: str, channel_count: int) -> None:
    if channel_count % CHANNEL_MULTIPLE:
        raise ValueError(f"{name} channels must be a multiple of {CHANNEL_MULTIPLE}, got {channel_count}")


@dataclass(frozen=True, eq=False)
class LayerWeights:
    """output = (patch @ matrix) * scale + bias. A patch is ordered by time tap, then band, then channel."""

    config: LayerConfig
    matrix: NDArray[np.int8]  # (inputs, channels)
    scale: Floats  # (channels,)
    bias: Floats  # (channels,)

    def validate_shapes(self, name: str, input_count: int) -> None:
        """Raise ValueError, naming `name`, unless the arrays map `input_count` inputs to `config.channels` outputs."""
        validate_shape(f"{name} matrix", self.matrix, (input_count, self.config.channels))
        validate_shape(f"{name} scale", self.scale, (self.config.channels,))
        validate_shape(f"{name} bias", self.bias, (self.config.channels,))


NetworkWeights = tuple[LayerWeights, ...]


def validate_network(
    name: str, network: NetworkWeights, band_count: int = FBANK_BAND_COUNT, output_dimension: int | None = None
) -> None:
    """Raise ValueError, naming `name`, unless the streaming runtime can run `network`.

    The network must map STEP_HOPS frames of `band_count` bands to one vector, of `output_dimension` if that is given.
    """
    strides = [layer.config.stride for layer in network]
    if math.prod(strides) != STEP_HOPS:
        raise ValueError(f"the product of {name} strides must be {STEP_HOPS}, got {strides}")
    channel_count = 1
    for index, layer in enumerate(network):
        config = layer.config
        layer_name = f"{name} layer {index}"
        if index < len(network) - 1:
            _validate_channel_count(layer_name, config.channels)
        if config.band_taps and band_count % config.band_stride:
            raise ValueError(f"{layer_name} band_stride must divide {band_count} bands, got {config.band_stride}")
        layer.validate_shapes(layer_name, config.taps * config.compute_patch_size(band_count, channel_count))
        input_shape = (band_count, channel_count)
        output_shape = (config.count_output_bands(band_count), config.channels)
        if config.residual and output_shape != input_shape:
            raise ValueError(
                f"{layer_name} is residual, so its (bands, channels) must stay {input_shape}, got {output_shape}"
            )
        band_count, channel_count = output_shape
    if band_count != 1:
        raise ValueError(f"{name} must end with 1 band, got {band_count}")
    if output_dimension not in (None, channel_count):
        raise ValueError(f"{name} must have {output_dimension} outputs, got {channel_count}")


@dataclass(frozen=True)
class SpeakerNetworkWeights:
    """A speaker network with its attentive pooling, embedding projection and cohort."""

    mean_normalized: bool  # whether the running spectral mean is subtracted from the input
    network: NetworkWeights
    attention: Floats  # (channels + 1,), with the bias last
    output_statistics: Floats  # (2, channels): the mean and standard deviation of the network's outputs
    projection: LayerWeights  # maps the pooled mean and standard deviation to the embedding
    cohort: LayerWeights  # maps an embedding to its cosine similarity with each cohort speaker

    def __post_init__(self) -> None:
        validate_network("speaker network", self.network)
        channel_count = self.network[-1].config.channels
        validate_shape("attention", self.attention, (channel_count + 1,))
        validate_shape("output_statistics", self.output_statistics, (2, channel_count))
        self.projection.validate_shapes("projection", 2 * channel_count)
        self.cohort.validate_shapes("cohort", self.projection.config.channels)
        _validate_channel_count("projection", self.projection.config.channels)
        _validate_channel_count("cohort", self.cohort.config.channels)


def quantize_layer(
    config: LayerConfig, matrix: Floats | Doubles, bias: Floats | Doubles, bit_count: int = 8
) -> LayerWeights:
    """Round `matrix` (inputs, channels) to signed integers of `bit_count` bits, with one scale per channel."""
    scale = np.maximum(np.abs(matrix).max(axis=0), 1e-30) / (2 ** (bit_count - 1) - 1)
    quantized = (matrix / scale).round().astype(np.int8, order="C")
    return LayerWeights(config, quantized, scale.astype(np.float32), bias.astype(np.float32))
