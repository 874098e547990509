"""nvidia-smi, as driver 590 has it."""
