"""The training loop of all networks. Each step is seeded separately, so a resumed run equals an uninterrupted one."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from edgeverify.common.atomic import write_atomically
from edgeverify.evaluation.progress import track_progress
from edgeverify.training.muon import Muon
from edgeverify.training.parallel import START_METHOD, count_cores
from edgeverify.training.torch_network import TorchNetwork

Batch = tuple[NDArray[Any], ...]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

_PEAK_LEARNING_RATE = 4e-3
_MUON_WEIGHT_DECAY = 0.1
_ADAMW_WEIGHT_DECAY = 0.02
_WARMUP_STEPS = 100
_DECAY_FRACTION = 0.5  # of the steps, at the end, over which the learning rate falls linearly to zero
_CHECKPOINT_INTERVAL_STEPS = 200 if DEVICE.type == "cpu" else 2000


@dataclass(frozen=True)
class _BatchDataset(Dataset[Batch]):
    sample_batch: Callable[[Generator], Batch]
    seed: int

    def __getitem__(self, step: int) -> Batch:
        return self.sample_batch(np.random.default_rng([self.seed, step]))


def _create_optimizers(module: nn.Module) -> tuple[Muon, torch.optim.AdamW]:
    """Assign the convolution weights of every `TorchNetwork` in `module` to Muon, and the rest to AdamW."""
    matrices = [
        convolution.weight
        for network in module.modules()
        if isinstance(network, TorchNetwork)
        for convolution in network.convolutions
    ]
    other_parameters = [
        parameter for parameter in module.parameters() if not any(parameter is matrix for matrix in matrices)
    ]
    return (
        Muon(matrices, _MUON_WEIGHT_DECAY),
        torch.optim.AdamW(other_parameters, weight_decay=_ADAMW_WEIGHT_DECAY, fused=True),
    )


def train_module(
    module: nn.Module,
    sample_batch: Callable[[Generator], Batch],
    compute_loss: Callable[[int, Sequence[Tensor]], Tensor],
    step_count: int,
    seed: int,
    checkpoint_path: Path,
) -> list[float]:
    """Train `module` until `step_count` steps are complete, and return the loss of each step.

    Args:
        module: A `TorchNetwork`, or a module that contains one. It is left on the CPU, in evaluation mode.
        sample_batch: Takes a step's random generator. It runs in worker processes.
        compute_loss: Takes the step index and that step's batch, on `DEVICE`.
        step_count: Includes the steps that the checkpoint already covers.
        seed: Seeds each step's generator, together with the step index.
        checkpoint_path: Loaded first if it exists, and saved periodically and after the last step.
    """
    optimizers = _create_optimizers(module.to(DEVICE))
    checkpointed: tuple[nn.Module | torch.optim.Optimizer, ...] = (module, *optimizers)
    losses: list[float] = []
    if checkpoint_path.exists():
        *states, losses = torch.load(checkpoint_path, DEVICE, weights_only=True)
        for component, state in zip(checkpointed, states, strict=True):
            component.load_state_dict(state)

    steps = range(len(losses), step_count)
    loader = DataLoader(
        _BatchDataset(sample_batch, seed),
        batch_size=None,
        sampler=steps,
        num_workers=max(1, count_cores() - 1),
        worker_init_fn=lambda _: threadpool_limits(1),
        multiprocessing_context=START_METHOD,
    )
    batches = iter(loader)
    module.train()
    for step in track_progress(steps, f"Training the {checkpoint_path.stem} network"):
        schedule = min(1, (step + 1) / _WARMUP_STEPS, (step_count - step) / (step_count * _DECAY_FRACTION))
        torch.default_generator.manual_seed(seed + step)  # for dropout
        loss = compute_loss(step, [tensor.to(DEVICE) for tensor in next(batches)])
        module.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _PEAK_LEARNING_RATE * schedule
            optimizer.step()
        losses.append(loss.item())
        if len(losses) % _CHECKPOINT_INTERVAL_STEPS == 0 or len(losses) == step_count:
            buffer = io.BytesIO()
            torch.save([*(component.state_dict() for component in checkpointed), losses], buffer)
            write_atomically(checkpoint_path, buffer.getvalue())
    module.cpu().eval()
    return losses
