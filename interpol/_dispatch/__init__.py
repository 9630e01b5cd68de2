"""Binds the kernels to torch: its dispatcher, its transforms and its graphs."""
