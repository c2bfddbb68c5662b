"""Store-and-forward switches with schedulers, drop policies and priority flow control."""
