"""The Ultra Ethernet transport: packet spraying, selective acknowledgements, NSCC and receiver credits."""
