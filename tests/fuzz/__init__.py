"""Feeds mutated input to every kernel that reads users' bytes, with all bounds checked.

uv run python -m tests.fuzz --seconds 480 --seed 7
"""
