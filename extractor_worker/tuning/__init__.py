"""Choosing a collection's settings: what the job `tune` and the folds of an evaluation share."""
