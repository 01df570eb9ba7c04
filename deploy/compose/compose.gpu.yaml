# Gives the stack the machine's NVIDIA GPUs.
services:
  vlmgauge:
    shm_size: 8gb
    environment:
      VLMGAUGE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
