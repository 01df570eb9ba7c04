"""LoRA fine-tuning on teacher rationales. No service imports it."""
