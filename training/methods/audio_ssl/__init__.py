"""A masked-spectrogram student and teacher, after PupuM2D (arXiv 2606.25713)."""
