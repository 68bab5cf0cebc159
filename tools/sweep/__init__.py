"""Compares every model type in transformers, patched, with its eager attention."""
