"""Between sound and latents, for every method that models a codec's frames."""
