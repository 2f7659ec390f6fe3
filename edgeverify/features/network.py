"""The streaming runtime for stacks of quantized causal convolutions, with one output per 40 ms step."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgeverify.common.arrays import Floats, Ints
from edgeverify.common.constants import STEP_HOPS
from edgeverify.kernels import simd
from edgeverify.kernels.fixed_point import Int8s, accumulate_matmul, compute_input_limit, pack_weights, quantize_row
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import allocate_aligned, get_padded_width, pad_columns
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.weights import NetworkWeights, validate_network, validate_shape

# Columns of the layer table, which has one row per layer. Each layer keeps a ring buffer of its recent input rows in
# fixed point, zero-padded on both sides for the band taps.
(
    _RING_OFFSET, _RING_ROWS, _ROW_SIZE, _PADDING, _INPUT_LIMIT, _INPUT_COUNT,
    _TAPS, _STRIDE, _DILATION, _PATCH_SIZE, _PATCH_STRIDE, _OUTPUT_BANDS, _OUTPUT_WIDTH,
    _IS_RESIDUAL, _IS_LINEAR, _MATRIX_OFFSET, _TAP_BYTES, _AFFINE_OFFSET, _COLUMN_COUNT,
) = range(19)  # fmt: skip


class _PackedNetwork(NamedTuple):
    layer_table: Ints
    matrices: Int8s
    affine_parameters: Floats  # each layer's scales, then its biases
    ring_buffer_size: int


@lru_cache(maxsize=8)  # a verifier is constructed for every challenge
def _pack_network(weights: NetworkWeights, band_count: int) -> _PackedNetwork:
    validate_network("network", weights, band_count)
    layer_table = np.zeros((len(weights), _COLUMN_COUNT), np.int64)
    matrices: list[Int8s] = []
    affine_parameters: list[Floats] = []
    channel_count = 1
    ring_buffer_size = 0
    for row, layer in zip(layer_table, weights, strict=True):
        config = layer.config
        tap_matrices = np.split(layer.matrix, config.taps)
        packed_taps = [pack_weights(matrix).ravel() for matrix in tap_matrices]
        row[_RING_OFFSET] = ring_buffer_size
        row[_RING_ROWS] = 1 << ((config.taps - 1) * config.dilation).bit_length()
        row[_PADDING] = config.band_taps // 2 * channel_count
        row[_ROW_SIZE] = band_count * channel_count + 2 * row[_PADDING]
        row[_INPUT_LIMIT] = min(map(compute_input_limit, tap_matrices))
        row[_TAPS] = config.taps
        row[_STRIDE] = config.stride
        row[_DILATION] = config.dilation
        row[_PATCH_SIZE] = config.compute_patch_size(band_count, channel_count)
        row[_PATCH_STRIDE] = config.band_stride * channel_count
        row[_IS_RESIDUAL] = config.residual
        row[_IS_LINEAR] = config.linear
        row[_MATRIX_OFFSET] = sum(map(len, matrices))
        row[_TAP_BYTES] = len(packed_taps[0])
        row[_AFFINE_OFFSET] = sum(map(len, affine_parameters))

        band_count = config.count_output_bands(band_count)
        channel_count = get_padded_width(config.channels)
        row[_OUTPUT_BANDS] = band_count
        row[_OUTPUT_WIDTH] = channel_count
        ring_buffer_size += row[_RING_ROWS] * row[_ROW_SIZE]
        matrices += packed_taps
        affine_parameters.append(np.tile(pad_columns(np.stack([layer.scale, layer.bias])), band_count).ravel())
    return _PackedNetwork(
        layer_table,
        np.concatenate(matrices, out=allocate_aligned((sum(map(len, matrices)),), np.int8)),
        np.concatenate(affine_parameters, out=allocate_aligned((sum(map(len, affine_parameters)),))),
        ring_buffer_size,
    )


class StreamingNetwork(KernelStruct):
    """One stream's state in the network `weights`, whose input has `band_count` bands per hop."""

    def __init__(self, weights: NetworkWeights, band_count: int) -> None:
        packed = _pack_network(weights, band_count)
        table = packed.layer_table
        self._band_count = band_count
        self.output_dimension = weights[-1].config.channels
        self.layer_table = table.copy()
        self.matrices = packed.matrices
        self.affine_parameters = packed.affine_parameters
        self.ring_buffers = allocate_aligned((packed.ring_buffer_size + 1,), np.int16)
        self.row_scales = np.zeros((len(weights), table[:, _RING_ROWS].max()), np.float32)  # dequantize ring rows
        max_output_size = int((table[:, _OUTPUT_BANDS] * table[:, _OUTPUT_WIDTH]).max())
        self.activations = allocate_aligned((2, max_output_size))  # consecutive layers alternate between the rows

    def reset(self) -> None:
        """Set every layer's input history to zero."""
        self.row_scales.fill(0)
        self.layer_table[:, _INPUT_COUNT] = 0

    def compute_outputs(self, inputs: Floats) -> Floats:
        """Return (steps, output_dimension) for `inputs` (hops, bands). Trailing hops of a partial step give no row."""
        validate_shape("inputs", inputs, (len(inputs), self._band_count))
        if self.layer_table[0, _INPUT_COUNT] % STEP_HOPS:
            raise ValueError(f"the previous inputs ended inside a step of {STEP_HOPS} hops: call reset() first")
        out = np.empty((len(inputs) // STEP_HOPS, self.output_dimension), np.float32)
        run_network(self, inputs, out)
        return out


@inline_kernel
def _apply_layer(network: StreamingNetwork, layer: Ints, row_scales: Floats, layer_input: Floats, out: Floats) -> None:
    out[:] = 0
    for tap in range(layer[_TAPS]):
        slot = (layer[_INPUT_COUNT] - 1 - (layer[_TAPS] - 1 - tap) * layer[_DILATION]) & (layer[_RING_ROWS] - 1)
        accumulate_matmul(
            network.ring_buffers[layer[_RING_OFFSET] + slot * layer[_ROW_SIZE] :],
            layer[_PATCH_STRIDE],
            row_scales[slot],
            network.matrices[layer[_MATRIX_OFFSET] + tap * layer[_TAP_BYTES] :],
            out,
            layer[_OUTPUT_BANDS],
            layer[_PATCH_SIZE],
            layer[_OUTPUT_WIDTH],
        )

    scale = network.affine_parameters[layer[_AFFINE_OFFSET] :]
    bias = network.affine_parameters[layer[_AFFINE_OFFSET] + len(out) :]
    is_residual = layer[_IS_RESIDUAL]
    lower_bound = np.float32(-np.inf if layer[_IS_LINEAR] else 0)
    for i in range(len(out)):
        out[i] = max(out[i] * scale[i] + bias[i] + (layer_input[i] if is_residual else np.float32(0)), lower_bound)


@kernel
def run_network(network: StreamingNetwork, inputs: Floats, out: Floats) -> None:
    """Write one row of `out` (>= steps, output_dimension) for each step of `inputs` (hops, bands)."""
    for hop in range(len(inputs)):
        layer_input = inputs[hop]
        for layer_index in range(len(network.layer_table)):
            layer = network.layer_table[layer_index]
            row_scales = network.row_scales[layer_index]
            slot = layer[_INPUT_COUNT] & (layer[_RING_ROWS] - 1)
            row = network.ring_buffers[layer[_RING_OFFSET] + slot * layer[_ROW_SIZE] + layer[_PADDING] :]
            row_scales[slot] = quantize_row(layer_input, layer[_INPUT_LIMIT], row)
            layer[_INPUT_COUNT] += 1
            if layer[_INPUT_COUNT] & (layer[_STRIDE] - 1):  # the remainder, since validated strides are 1, 2 or 4
                break
            layer_output = network.activations[layer_index % 2][: layer[_OUTPUT_BANDS] * layer[_OUTPUT_WIDTH]]
            _apply_layer(network, layer, row_scales, layer_input, layer_output)
            layer_input = layer_output
        else:
            simd.copy_elements(out, hop // STEP_HOPS * out.shape[1], layer_input, 0, out.shape[1])
