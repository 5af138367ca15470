"""A run of training on an invented target, which is so narrow that its checkpoint is small."""

import numpy as np
import torch

from lockstep.train._dataset import Text
from lockstep.train._folder import DataSettings
from lockstep.train._progress import Console
from lockstep.train._states import pack, record_type
from lockstep.train._target import Target
from lockstep.train._training import Training, TrainingGoal

STEPS = 6  # Each takes all the texts, and so is an epoch.
WIDTH, VOCABULARY, TEXTS, LENGTH = 4, 32, 4, 12


def waves(*shape):
    """Varied values that depend on no generator of random numbers."""
    return np.sin(np.arange(np.prod(shape)) ** 2 / 7).reshape(shape).astype(np.float32)


def narrow_training(folder):
    """Writes the states into an open WorkFolder. The stored checkpoints fit only these sizes."""
    settings = DataSettings("narrow", "", "own", 0, LENGTH, 128, [1, 2, 3, 4], WIDTH)
    embedding, head = waves(2, VOCABULARY, WIDTH).astype(np.float16)
    target = Target("narrow", 4, 128, embedding, head, 1.0, 0.0)
    path = folder.states_path(0)
    pack(waves(TEXTS * (LENGTH - 1), 4, WIDTH), record_type(settings)).tofile(path)
    tokens = np.arange(TEXTS * LENGTH, dtype=np.int32).reshape(TEXTS, LENGTH) * 5 % VOCABULARY
    texts = [Text(row, 3, True, path, i * (LENGTH - 1)) for i, row in enumerate(tokens)]
    goal = TrainingGoal(epochs=STEPS, seconds=0, vocabulary_size=VOCABULARY // 2)
    device = torch.device("cpu")
    return Training(folder, settings, target, texts[1:], texts[:1], goal, device, Console())
