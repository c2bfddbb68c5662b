"""The control plane: link changes, and controllers that measure the network and update its routes."""
