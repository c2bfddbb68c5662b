"""Runs SST config scripts."""
