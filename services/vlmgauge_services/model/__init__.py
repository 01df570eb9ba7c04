"""The model service: it runs checkpoints, and knows nothing of datasets or metrics."""

import os

# On a GPU, transformers would download kernels from the hub and run them: code that no operator
# allowed, and arithmetic that no cache key covers.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
