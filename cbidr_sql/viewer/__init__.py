"""The viewer: a page, and the JSON API behind it. It ranks nothing itself."""
