"""Days configs: their keys, their networks and flows, and the reports that a run of one writes."""
