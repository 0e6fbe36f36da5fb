"""The one training loop: Adam over stages of shuffled batches, seeded and resumable."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load, save

from extractor_worker.learning.cases import Rows

CHECKPOINT_SECONDS = 60.0
MAX_CHECKPOINTED_WEIGHTS = 40_000_000  # with Adam's moments, more would make a value that pg_dump cannot write


@dataclass(frozen=True)
class Stage:
    """`loss` takes a batch of example numbers. Only the weights that it depends on change.

    `pace` is the learning rate's factor in each epoch. The optimiser starts afresh with each stage.
    """

    name: str
    examples: int
    epochs: int
    loss: Callable[[Rows, np.random.Generator], torch.Tensor]
    pace: Callable[[int], float] = lambda epoch: 1.0


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    batch_size: int = 32
    learning_rate: float = 1e-4
    weight_decay: float = 4e-4

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})


@dataclass(frozen=True)
class Progress:
    """From `kept`, a checkpoint that `keep` was once given, training resumes and gives the same result."""

    report: Callable[[float, str], None] = lambda share, stage: None
    keep: Callable[[bytes], None] = lambda checkpoint: None
    kept: bytes | None = None


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train(model: torch.nn.Module, stages: Sequence[Stage], settings: Settings, progress: Progress) -> None:
    """Trains in place, and leaves the model in evaluation mode. The caller seeds its first weights."""
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=settings.weight_decay, fused=True)
    epochs = [(stage, epoch) for stage in stages for epoch in range(stage.epochs)]
    done = _restore(progress.kept, model, optimiser) if progress.kept else 0
    fits = sum(weights.numel() for weights in model.parameters()) <= MAX_CHECKPOINTED_WEIGHTS
    last_kept = time.monotonic()

    model.train()
    for number, (stage, epoch) in list(enumerate(epochs))[done:]:
        if epoch == 0:
            optimiser.state.clear()
        optimiser.param_groups[0]["lr"] = settings.learning_rate * stage.pace(epoch)
        random = np.random.default_rng([settings.seed, number])
        torch.manual_seed(int(random.spawn(1)[0].integers(2**63)))
        # Batches of even size: a last one of two examples would spoil the batch statistics.
        batches = np.array_split(random.permutation(stage.examples), -(-stage.examples // settings.batch_size))
        for step, rows in enumerate(batches):
            share = (number + step / len(batches)) / len(epochs)
            progress.report(share, f"{stage.name}, epoch {epoch + 1} of {stage.epochs}")
            optimiser.zero_grad()
            stage.loss(rows, random).backward()
            optimiser.step()
        if fits and time.monotonic() - last_kept >= CHECKPOINT_SECONDS:
            progress.keep(_checkpoint(number + 1, model, optimiser))
            last_kept = time.monotonic()
    model.eval()


def to_bytes(tensors: Mapping[str, torch.Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def _checkpoint(done: int, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> bytes:
    moments = {
        f"adam/{parameter}/{name}": tensor
        for parameter, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    return to_bytes({"done": torch.tensor(done), **model.state_dict(), **moments})


def _restore(checkpoint: bytes, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> int:
    tensors, parameters = load(checkpoint), list(model.parameters())
    model.load_state_dict({name: tensors[name] for name in model.state_dict()})
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key in (key for key in tensors if key.startswith("adam/")):
        _, number, name = key.split("/")
        # The fused step walks a moment's memory in the order of its weights', which may be channels last.
        moment = tensors[key] if name == "step" else torch.empty_like(parameters[int(number)]).copy_(tensors[key])
        state.setdefault(int(number), {})[name] = moment
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(tensors["done"])
