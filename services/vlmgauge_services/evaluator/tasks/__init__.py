"""Runs a task on a cell: the checkpoint as the task sees it, the modes, and faithfulness."""
