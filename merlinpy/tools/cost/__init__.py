"""Cost estimates of collectives and transfers on a network."""
