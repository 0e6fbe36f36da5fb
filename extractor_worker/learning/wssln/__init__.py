"""Weakly supervised similarity learning for lung CT: labels from a series' order and from warps."""
