"""The flow-level model: activities progress at rates set by the sharing of resource capacities, without packets."""
