"""Each concept's probability, computed from other descriptors."""

from typing import Any

from extractor_worker.extractors.probe import ProbeExtractor
from extractor_worker.learning.tagger import Tagger


def make(options: dict[str, Any], model: bytes) -> ProbeExtractor:
    return ProbeExtractor(Tagger.from_bytes(model), options["digest"])
