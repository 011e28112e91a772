"""Chains of arithmetic, learned by tiny transformers."""
