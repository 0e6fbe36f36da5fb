"""Training the mammogram paper's CNN, stacked sparse autoencoder and deep belief network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, softplus

from extractor_worker.extractors.mammogram.networks import Convolutional, Layer, Stack
from extractor_worker.learning import loop
from extractor_worker.learning.cases import Rows

SPARSITY, SPARSITY_WEIGHT = 0.1, 1.0  # the mean activity that an autoencoder's units are drawn to, and how hard
CENTRING_RATE = 0.2
DROPOUT = 0.3

LayerLoss = Callable[[int, torch.Tensor], torch.Tensor]  # from a layer's number and its inputs


@dataclass(frozen=True)
class Lesson:
    """`pictures` has one of 128 x 128 for each label. Only the CNN and the belief network read the labels."""

    pictures: Sequence[NDArray[np.uint8]]
    labels: Rows
    epochs: int
    settings: loop.Settings
    progress: loop.Progress

    def batch(self, rows: Rows) -> torch.Tensor:
        return torch.from_numpy(np.stack([self.pictures[row] for row in rows])).to(loop.device())

    def stage(self, name: str, epochs: int, loss: Callable[[Rows], torch.Tensor]) -> loop.Stage:
        return loop.Stage(name, len(self.pictures), epochs, lambda rows, _: loss(rows))

    def teach(self, parts: Sequence[torch.nn.Module], stages: Sequence[loop.Stage]) -> None:
        loop.train(torch.nn.ModuleList(parts).to(loop.device()), stages, self.settings, self.progress)


def train_cnn(lesson: Lesson) -> Convolutional:
    torch.manual_seed(lesson.settings.seed)
    network = Convolutional()
    head = torch.nn.Linear(network.dimensions, int(lesson.labels.max()) + 1)

    def turned(pictures: torch.Tensor) -> torch.Tensor:
        """A lesion is the same from any side, and there are few of them."""
        turns, flip = torch.randint(4, (2,)).tolist()
        return network.forward((pictures.mT if flip % 2 else pictures).rot90(turns, (1, 2)))

    lesson.teach([network, head], [lesson.stage("training", lesson.epochs, partial(_label_loss, lesson, turned, head))])
    return network


def train_sae(lesson: Lesson, sizes: Sequence[int], layer_epochs: int) -> Stack:
    """A sparse autoencoder for each layer, then all together on the picture's reconstruction."""
    stack = _new_stack(lesson, sizes)
    decoders = [Layer(*layer.weight.shape) for layer in stack.layers]
    with torch.no_grad():
        for decoder, layer in zip(decoders, stack.layers, strict=True):
            decoder.weight.normal_()
            decoder.bias.copy_(layer.input_bias)
            decoder.centre.fill_(SPARSITY)
            layer.bias.copy_(torch.tensor(SPARSITY).logit())

    def layer_loss(depth: int, inputs: torch.Tensor) -> torch.Tensor:
        activity = stack.layers[depth](inputs)
        return _mismatch(decoders[depth].up(activity), inputs) + _crowding(activity)

    def loss(rows: Rows) -> torch.Tensor:
        pictures = lesson.batch(rows)
        activity = features = stack(pictures)
        for decoder in decoders[:0:-1]:
            activity = decoder(activity)
        return _mismatch(decoders[0].up(activity), stack(pictures, 0)) + _crowding(features)

    stages = _greedy(lesson, stack, "autoencoder", layer_epochs, layer_loss)
    lesson.teach([stack, *decoders], [*stages, lesson.stage("fine-tuning", lesson.epochs, loss)])
    return stack


def train_dbn(lesson: Lesson, sizes: Sequence[int], layer_epochs: int) -> Stack:
    """A restricted Boltzmann machine for each layer, then all together on the labels."""
    stack = _new_stack(lesson, sizes)
    head = torch.nn.Linear(stack.dimensions, int(lesson.labels.max()) + 1)

    def layer_loss(depth: int, inputs: torch.Tensor) -> torch.Tensor:
        return contrastive_divergence(stack.layers[depth], inputs)

    stages = _greedy(lesson, stack, "Boltzmann machine", layer_epochs, layer_loss)
    tuning = lesson.stage("fine-tuning", lesson.epochs, partial(_label_loss, lesson, stack, head))
    lesson.teach([stack, head], [*stages, tuning])
    return stack


def free_energy(layer: Layer, visible: torch.Tensor) -> torch.Tensor:
    """Minus the logarithm of each row's probability, but for a constant."""
    drive = layer.up(visible)
    return (0.5 * (drive - layer.bias) - softplus(drive)).sum(1) - visible @ layer.input_bias


def contrastive_divergence(layer: Layer, visible: torch.Tensor) -> torch.Tensor:
    """Its gradient is CD-1's: the data's statistics against those after one step of Gibbs sampling."""
    with torch.no_grad():
        dreamt = layer.down(torch.bernoulli(layer(visible))).sigmoid()
    real, unreal = free_energy(layer, torch.cat([visible, dreamt])).chunk(2)
    return (real - unreal).mean()


def _mismatch(log_odds: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return binary_cross_entropy_with_logits(log_odds, wanted, reduction="sum") / len(wanted)


def _crowding(activity: torch.Tensor) -> torch.Tensor:
    """The Kullback-Leibler divergence of each unit's mean activity from the wanted one, summed."""
    mean = activity.mean(0).clamp(1e-6, 1 - 1e-6)
    on, off = SPARSITY * (SPARSITY / mean).log(), (1 - SPARSITY) * ((1 - SPARSITY) / (1 - mean)).log()
    return SPARSITY_WEIGHT * (on + off).sum()


def _label_loss(
    lesson: Lesson, features: Callable[[torch.Tensor], torch.Tensor], head: torch.nn.Module, rows: Rows
) -> torch.Tensor:
    scores = head(dropout(features(lesson.batch(rows)) - 0.5, DROPOUT))
    return cross_entropy(scores, torch.from_numpy(lesson.labels[rows]).to(scores.device))


def _new_stack(lesson: Lesson, sizes: Sequence[int]) -> Stack:
    torch.manual_seed(lesson.settings.seed)
    stack = Stack(sizes)
    total = sum((picture / 255 for picture in lesson.pictures), np.zeros(1))
    first, mean = stack.layers[0], torch.from_numpy(total.ravel() / len(lesson.pictures))
    with torch.no_grad():
        for layer in stack.layers:
            layer.weight.normal_()
        first.centre.copy_(mean)
        first.input_bias.copy_(mean.logit(0.01))
    return stack


def _greedy(lesson: Lesson, stack: Stack, name: str, epochs: int, loss: LayerLoss) -> list[loop.Stage]:
    """Each layer learns from the activity of those below, which stay as they are."""

    def layer_loss(depth: int, rows: Rows) -> torch.Tensor:
        with torch.no_grad():
            inputs = stack(lesson.batch(rows), depth)
            if depth:
                stack.layers[depth].centre.lerp_(inputs.mean(0), CENTRING_RATE)
        return loss(depth, inputs)

    return [lesson.stage(f"{name} {n + 1}", epochs, partial(layer_loss, n)) for n in range(len(stack.layers))]
