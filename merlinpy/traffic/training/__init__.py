"""The training job: one iteration of a transformer, generated from its shape and its parallelism."""
