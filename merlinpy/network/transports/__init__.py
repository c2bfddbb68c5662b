"""Transports over Ethernet (datagrams, TCP and RoCE), and the NIC that carries a job's packets over them."""
