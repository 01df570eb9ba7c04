rules:
  - {metric: corrupted_accuracy, max_drop: 0.02}
