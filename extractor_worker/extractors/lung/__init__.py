"""Lung CT slices. `masks` and `views` run in the decoding process, and do not load torch."""
