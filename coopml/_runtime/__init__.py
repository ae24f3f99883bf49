"""Devices, settings, profiles and the CPU driver."""
