"""What the client and the services share to talk to each other."""
