"""Find the past cases most like a new one, by image and by clinical data, inside PostgreSQL."""
