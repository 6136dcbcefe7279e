"""Layers that the built-in methods use, for a model of your own."""

from dalsegno.training.media.mel import LogMel
from dalsegno.training.nn.attention import SelfAttention
from dalsegno.training.nn.feed_forward import FeedForward

__all__ = ["FeedForward", "LogMel", "SelfAttention"]
