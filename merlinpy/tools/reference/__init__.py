"""The component reference, generated from the declarations for `merlinpy info` and the manual."""
