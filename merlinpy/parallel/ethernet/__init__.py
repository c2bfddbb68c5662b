"""Ethernet on several processes. Each builds the whole network, and simulates only its partition."""
