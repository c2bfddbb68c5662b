"""Cost models that predict a collective's time without simulating its packets."""
