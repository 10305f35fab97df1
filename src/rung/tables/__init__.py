"""Users' files and frames, and their encoding as arrays."""
