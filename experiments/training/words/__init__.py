"""Range-GRPO's toy study (Lee et al., arXiv 2610.01548, appendix B): GPT-2 picks a word."""
