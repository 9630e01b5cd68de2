"""The primitives, as registered torch operators with their derivative and vmap rules."""
