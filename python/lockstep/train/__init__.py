"""Trains an EAGLE-3 drafter for a model, as the command `lockstep-train`. See docs/training.md."""
