"""The clients, and the transports under them."""
