"""A latent audio diffusion transformer, trained by denoising and tuned on preferences."""
