"""A folder of its own, since Python puts a script's neighbours on its path."""
