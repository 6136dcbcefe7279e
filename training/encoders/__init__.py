"""Pretrained models that scores stand on. They are frozen, and no part of the model that is trained."""
