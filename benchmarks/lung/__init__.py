"""Lung CT: the product beside the ways of the WSSLN paper. docs/lung-ct.md has the method."""
