"""Mammograms, after "A similarity measure method fusing deep feature for mammogram retrieval"."""
