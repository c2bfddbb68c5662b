"""Traffic sources and their patterns."""
