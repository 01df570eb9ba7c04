"""Counterfactual images for sensitivity: a plan, an edit, a control and a confirmation."""

from vlmgauge_services.evaluator.counterfactuals.editor import SuppliedEdit
from vlmgauge_services.evaluator.counterfactuals.maker import Counterfactual, Counterfactuals

__all__ = ["Counterfactual", "Counterfactuals", "SuppliedEdit"]
