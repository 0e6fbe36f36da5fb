"""Keeping linked collections in step with their PACS, and fetching their images ahead."""
