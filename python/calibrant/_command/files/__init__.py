"""Reads files of rollouts as other tools write them, for the command."""
