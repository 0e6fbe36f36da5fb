"""Talking to a registered PACS over HTTP: references, instances and lists. No database."""
