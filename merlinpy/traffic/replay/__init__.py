"""Readers of recorded workloads: Chakra, GOAL and SimAI, with the files of ASTRA-sim."""
