"""Readers for a method of your own. They take local paths and `s3://` URIs, and keep to the data roots."""

from dalsegno.training.media.audio import write_audio
from dalsegno.training.own.readers import audio_seconds, list_files, open_file, read_audio, read_table, read_video

__all__ = ["audio_seconds", "list_files", "open_file", "read_audio", "read_table", "read_video", "write_audio"]
