"""The worker: describes images and keeps the search index current."""
