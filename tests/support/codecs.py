"""Codecs for tests: small published kinds with random weights, and a user's own."""

import torch

# The waveform itself, cut into frames: a codec that loses nothing.
FRAMES = """\
import dalsegno


class Frames(dalsegno.Codec):
    sample_rate, hop, channels = 8000, 80, 80

    def encode(self, waveform):
        return waveform.view(-1, self.hop)

    def decode(self, latents):
        return latents.reshape(1, -1)
"""


def small_model(kind, **changes):
    """At 8 kHz, with frames of 48 samples and 16 channels."""
    import transformers

    torch.manual_seed(0)
    shared = {"sampling_rate": 8000, "codebook_size": 64, **changes}
    if kind == "dac":
        sizes = {"encoder_hidden_size": 4, "downsampling_ratios": [6, 8], "decoder_hidden_size": 16, "n_codebooks": 3}
        model = transformers.DacModel(transformers.DacConfig(**sizes, **shared))
        for module in model.modules():  # as initialised, its output hardly depends on its input
            if isinstance(module, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
                module.reset_parameters()
        return model.eval()
    sizes = {"hidden_size": 16, "num_filters": 4, "upsampling_ratios": [8, 6], "target_bandwidths": [3.0]}
    model = transformers.EncodecModel(transformers.EncodecConfig(**sizes, **shared))
    with torch.no_grad():  # its codebooks start as zeros
        model.quantizer.layers[0].codebook.embed.copy_(model.encoder(torch.randn(1, 1, 48 * 64) / 3)[0].T)
    return model.eval()
