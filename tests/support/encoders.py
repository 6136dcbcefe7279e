"""Tiny encoders with random weights, saved as their makers save them."""

import json

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WAVEFORM = SMALL | {"conv_dim": (8,) * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
SIDES = ("encoder", "decoder")


def _whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    each = {f"{side}_{name}": size for side in SIDES for name, size in sizes.items()}
    config = tf.WhisperConfig(d_model=16, vocab_size=8, init_std=0.3, **each, **tokens)
    return tf.WhisperForConditionalGeneration(config), tf.WhisperFeatureExtractor()


def _clap():
    words = Tokenizer(models.WordLevel({"?": 0, "_": 1, "a": 2, "bell": 3, "drum": 4}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    audio = {"patch_embeds_hidden_size": 4, "hidden_size": 32, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    text = SMALL | {"vocab_size": 5, "max_position_embeddings": 12}
    model = tf.ClapModel(tf.ClapConfig(text_config=text, audio_config=audio, projection_dim=16))
    return model, tf.ClapFeatureExtractor(truncation="rand_trunc"), tf.TokenizersBackend(tokenizer_object=words)


def _timesformer():
    model = tf.TimesformerModel(tf.TimesformerConfig(**SMALL, image_size=32, num_frames=4, initializer_range=0.3))
    torch.nn.init.normal_(model.embeddings.time_embeddings)  # they start at zero, blind to the order of frames
    return (model,)


_MAKERS = {
    "whisper": _whisper,
    "clap": _clap,
    "ast": lambda: (tf.ASTForAudioClassification(tf.ASTConfig(**SMALL)), tf.ASTFeatureExtractor()),
    "wav2vec2": lambda: (tf.Wav2Vec2ForCTC(tf.Wav2Vec2Config(**WAVEFORM)), tf.Wav2Vec2FeatureExtractor()),
    "xvector": lambda: (
        tf.WavLMForXVector(tf.WavLMConfig(**WAVEFORM, tdnn_dim=(8,) * 5, xvector_output_dim=6, initializer_range=0.5)),
        tf.Wav2Vec2FeatureExtractor(),
    ),
    "videomae": lambda: (tf.VideoMAEForVideoClassification(tf.VideoMAEConfig(**SMALL, image_size=32, num_frames=4)),),
    "timesformer": _timesformer,
    "vit": lambda: (tf.ViTForImageClassification(tf.ViTConfig(**SMALL, image_size=32)),),
    "resnet": lambda: (tf.ResNetModel(tf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 16], depths=[1, 1])),),
}


def save_encoder(kind, under):
    """Gives its folder."""
    folder = under / kind
    torch.manual_seed(0)
    for part in (parts := _MAKERS[kind]()):
        part.save_pretrained(folder)
    if len(parts) == 1:
        pixels = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
        (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return str(folder)
