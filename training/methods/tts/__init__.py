"""dots.tts: a language model reads the text and the speech so far, and a flow head draws the next patch."""
