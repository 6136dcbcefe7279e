"""What the ranks of tests are forked from, so that none of them imports torch or a method."""

from dalsegno.spec import METHODS
from dalsegno.training.launch import torchrun

for method in METHODS:
    torchrun.preload(method)
