"""The public import path of the flow level's resources."""
