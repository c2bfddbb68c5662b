"""The static programs of ranks, and their executor. Traces, training jobs and CollectiveJob all use them."""
