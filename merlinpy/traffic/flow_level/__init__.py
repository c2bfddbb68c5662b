"""The flow level of jobs: each message is a flow that shares links max-min fairly, without packets."""
