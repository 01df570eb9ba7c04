"""Counterfactual images for sensitivity: a plan, an edit, a control and a confirmation."""

from vlmgauge_services.evaluator.editors.counterfactuals import Counterfactual, Counterfactuals
from vlmgauge_services.evaluator.editors.editor import SuppliedEdit

__all__ = ["Counterfactual", "Counterfactuals", "SuppliedEdit"]
