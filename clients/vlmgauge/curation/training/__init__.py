"""What training needs, with no trainer: its examples, its prompts, and reading its replies."""
