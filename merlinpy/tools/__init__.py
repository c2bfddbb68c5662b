"""Cost estimates, route tables, plug-in checks and the component reference."""
