"""A model of NCCL: its schedules, its overheads, and their calibration from nccl-tests."""
