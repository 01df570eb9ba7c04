"""The records that everything else is made of, and the registry of what can be extended."""
