"""Optimisers, and the Trainer."""
