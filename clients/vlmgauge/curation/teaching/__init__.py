"""Teacher rationales: what is asked for, which are kept, and the training files made of them."""
