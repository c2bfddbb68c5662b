"""Packet-level hardware and its control plane."""
