"""PPO on MuJoCo, from the true reward or from a judge of windows."""
