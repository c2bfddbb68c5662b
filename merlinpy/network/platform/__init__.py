"""The packet-level network of a SimGrid platform."""
