"""Jobs from ElastiSim's application models, run on a SimGrid platform at the flow level."""
