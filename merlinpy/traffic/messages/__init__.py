"""Messages over any stack of network interfaces: packets, matching, and the programs of ranks."""
