"""The built-in tasks, and the faithfulness metrics that wrap them. Importing registers them."""

# In the order in which their metrics are listed.
from vlmgauge.tasks import multiple_choice, persuasion  # isort: skip
from vlmgauge.tasks import faithfulness  # isort: skip

__all__ = ["faithfulness", "multiple_choice", "persuasion"]
