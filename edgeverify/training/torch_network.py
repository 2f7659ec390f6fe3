"""The causal convolutional networks in PyTorch, and their export to the weights that `features.network` runs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeverify.model.config import FBANK_BAND_COUNT, LayerConfig
from edgeverify.model.weights import LayerWeights, NetworkWeights, quantize_layer


class _CausalConvolution(nn.Module):
    def __init__(self, config: LayerConfig, input_bands: int, input_channels: int) -> None:
        super().__init__()
        self.config = config
        self.input_dimension = input_channels if config.band_taps else input_bands * input_channels
        # The weight is stored as a matrix, because Muon orthogonalizes matrices.
        patch_size = config.taps * max(1, config.band_taps) * self.input_dimension
        self.weight = nn.Parameter(torch.randn(config.channels, patch_size) / patch_size**0.5)
        self.norm = nn.BatchNorm2d(config.channels)
        if config.residual:
            nn.init.constant_(self.norm.weight, 0.3)

    def forward(self, inputs: Tensor) -> Tensor:
        """Input and output have shape (batch, channels, time, bands), in channels-last memory format."""
        config = self.config
        if not config.band_taps:
            inputs = inputs.permute(0, 2, 3, 1).reshape(len(inputs), inputs.shape[2], 1, -1).permute(0, 3, 1, 2)
        left_padding = (config.taps - 1) * config.dilation + 1 - config.stride
        outputs = functional.conv2d(
            functional.pad(inputs, (0, 0, left_padding, 0)) if left_padding else inputs,
            self.weight.view(config.channels, config.taps, -1, self.input_dimension).permute(0, 3, 1, 2),
            stride=(config.stride, config.band_stride),
            padding=(0, config.band_taps // 2),
            dilation=(config.dilation, 1),
        )
        outputs = self.norm(outputs)
        outputs = outputs + inputs if config.residual else outputs
        return outputs if config.linear else functional.relu(outputs, inplace=True)

    @torch.no_grad()
    def export_weights(self) -> LayerWeights:
        """Fold the batch normalization into the weights, and quantize them."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
        bias = norm.bias - norm.running_mean * gain
        return quantize_layer(self.config, (self.weight.T * gain).numpy(), bias.numpy())


class TorchNetwork(nn.Module):
    """The trainable counterpart of `StreamingNetwork`, with one convolution for each entry of `layers`."""

    def __init__(self, layers: Sequence[LayerConfig]) -> None:
        super().__init__()
        band_count = FBANK_BAND_COUNT
        channel_count = 1
        self.convolutions = []
        for layer in layers:
            self.convolutions.append(_CausalConvolution(layer, band_count, channel_count))
            band_count = band_count // layer.band_stride if layer.band_taps else 1
            channel_count = layer.channels
        self.stack = nn.Sequential(*self.convolutions)

    def forward(self, log_fbank: Tensor) -> Tensor:
        """Map (batch, hops, bands) to (batch, steps, channels)."""
        # Mixed precision doubles the speed on CPUs with bfloat16, and is many times slower where it is emulated.
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training and torch.cpu._is_avx512_bf16_supported()):
            outputs: Tensor = self.stack(log_fbank[..., None].permute(0, 3, 1, 2))
        return outputs.permute(0, 2, 3, 1)[:, :, 0].float()

    def export_weights(self) -> NetworkWeights:
        """Return the quantized weights of each layer."""
        return tuple(convolution.export_weights() for convolution in self.convolutions)
