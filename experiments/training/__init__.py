"""Training runs that compare the methods. docs/experiments.md reports them."""
