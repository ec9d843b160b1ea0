"""The `paper` preset: a published GCN, GAN and PPO design, with its settings, beside baselines."""
