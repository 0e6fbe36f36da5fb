"""Fine-tuning a network with margin loss (Wu et al., 2017), in stages: patches first, then whole images."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_metric_learning.losses import MarginLoss
from safetensors.torch import load, save

from extractor_worker.extractors.torch_networks import Backbone
from extractor_worker.learning.cases import Rows

DECAY, DECAY_EVERY = 0.7, 10  # the learning rate falls by 30% every ten epochs
CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True)
class Stage:
    """`pictures` is cases x views x side x side x 3. Each epoch shows one view of each case."""

    name: str
    pictures: NDArray[np.uint8]
    labels: Rows
    epochs: int


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    batch_size: int = 32
    learning_rate: float = 1e-4
    weight_decay: float = 4e-4


def train(
    backbone: Backbone,
    stages: Sequence[Stage],
    settings: Settings,
    report: Callable[[float, str], None],
    keep: Callable[[bytes], None],
    kept: bytes | None = None,
) -> bytes:
    """The network's weights as safetensors. From a checkpoint that `keep` was given, the result is the same."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loss = MarginLoss(learn_beta=True)
    model = torch.nn.ModuleDict({"backbone": backbone, "loss": loss}).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=settings.weight_decay)
    epochs = [(stage, epoch) for stage in stages for epoch in range(stage.epochs)]
    done = _restore(kept, model, optimiser) if kept else 0
    last_kept = time.monotonic()

    model.train()
    for number, (stage, epoch) in list(enumerate(epochs))[done:]:
        if epoch == 0:
            optimiser.state.clear()
        optimiser.param_groups[0]["lr"] = settings.learning_rate * DECAY ** (epoch // DECAY_EVERY)
        random = np.random.default_rng([settings.seed, number])
        # Batches of even size: a last one of two images would spoil the batch statistics.
        batches = np.array_split(random.permutation(len(stage.labels)), -(-len(stage.labels) // settings.batch_size))
        for step, rows in enumerate(batches):
            report((number + step / len(batches)) / len(epochs), f"{stage.name}, epoch {epoch + 1} of {stage.epochs}")
            pictures = stage.pictures[rows, random.integers(stage.pictures.shape[1], size=len(rows))]
            optimiser.zero_grad()
            features = backbone(torch.from_numpy(np.array(pictures)).to(device))
            loss(features, torch.from_numpy(stage.labels[rows]).to(device)).backward()
            optimiser.step()
        if time.monotonic() - last_kept >= CHECKPOINT_SECONDS:
            keep(_checkpoint(number + 1, model, optimiser))
            last_kept = time.monotonic()
    return _to_bytes(backbone.network.state_dict())


def _to_bytes(tensors: dict[str, torch.Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def _checkpoint(done: int, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> bytes:
    moments = {
        f"adam/{parameter}/{name}": tensor
        for parameter, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    return _to_bytes({"done": torch.tensor(done), **model.state_dict(), **moments})


def _restore(checkpoint: bytes, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> int:
    tensors = load(checkpoint)
    model.load_state_dict({name: tensors[name] for name in model.state_dict()})
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key in (key for key in tensors if key.startswith("adam/")):
        _, parameter, name = key.split("/")
        state.setdefault(int(parameter), {})[name] = tensors[key]
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(tensors["done"])
