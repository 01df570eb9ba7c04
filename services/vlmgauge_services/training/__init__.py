"""LoRA fine-tuning, supervised or by GRPO. No service imports it."""
