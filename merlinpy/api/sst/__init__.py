"""SST's scripting interface: its script functions, template base class, Ember jobs and parameter names."""
