"""Cross-validation through the real SQL functions."""
