"""The simulation engine and component model: links and simulated time, independent of any network design."""
