"""The vocabulary that every layer shares. It holds no kernel."""
