"""Jobs that send flows over Ethernet transports."""
