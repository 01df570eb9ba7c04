"""The persuasion task: decisions, rationales, and what the judges and editors make of them."""
