"""A module per family of formats. Each is imported only when such a file is met."""
