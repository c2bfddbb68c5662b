"""The script API: objects that describe a network and turn it into a component graph."""
