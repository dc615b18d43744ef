"""Masks and noise for masked prediction."""
