"""From users' files to frames."""
