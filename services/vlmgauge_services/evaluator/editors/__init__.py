"""Counterfactual images for sensitivity: a plan, an edit, a control and a confirmation."""

from vlmgauge_services.evaluator.editors.editor import SuppliedEdit
from vlmgauge_services.evaluator.editors.maker import Counterfactual, Counterfactuals

__all__ = ["Counterfactual", "Counterfactuals", "SuppliedEdit"]
