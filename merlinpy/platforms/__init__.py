"""SimGrid platform descriptions: hosts, zones, links and routes."""
