"""Models that are linear in fixed features."""
