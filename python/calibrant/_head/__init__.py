"""Log-probs, divergences and losses, from logits or straight from hidden states."""

from .hidden import head_divergence, head_loss, head_stats

__all__ = ["head_divergence", "head_loss", "head_stats"]
