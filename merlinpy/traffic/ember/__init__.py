"""Ember's MPI motifs, on a model of the host's MPI library and NIC."""
