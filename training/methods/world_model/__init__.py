"""An action-conditioned video model: a space-time trunk over masked frames, and a diffusion head (HMA)."""
