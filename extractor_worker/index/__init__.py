"""Builds the index that sql/5_index searches. docs/internals.md explains the bounds."""
