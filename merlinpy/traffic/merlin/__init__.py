"""The test and traffic endpoints that come with Merlin."""
