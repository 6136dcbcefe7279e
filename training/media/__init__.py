"""Reading, writing and transforming audio and video."""
