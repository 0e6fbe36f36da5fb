"""From the bytes of a file to the picture that a clinician would see. No database."""
