"""Network interfaces: the layers between a traffic source and its router."""
