"""Training a classifier ex situ or in situ, and scoring it."""

from photonsim.training.evaluation import Score, evaluate
from photonsim.training.loop import History, train
from photonsim.training.modes import deploy, train_ex_situ, train_in_situ
from photonsim.training.recipe import Recipe
from photonsim.training.samples import Samples

__all__ = [
    "History",
    "Recipe",
    "Samples",
    "Score",
    "deploy",
    "evaluate",
    "train",
    "train_ex_situ",
    "train_in_situ",
]
