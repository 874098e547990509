"""dcgmi, as DCGM 4 has it."""
