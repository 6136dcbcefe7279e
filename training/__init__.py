"""The trainer: one engine and the methods. It knows nothing of the service, so it also runs alone."""

from . import source

source.snapshot()
