"""Layers, networks and banks."""
