"""The evaluator's RPCs: messages in, plain calls, messages out."""
