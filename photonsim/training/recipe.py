"""How a network is trained: the optimizer, the batches and the length of the run."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, TypeAdapter, field_serializer, field_validator, model_validator

from photonsim.config import Spec, suggestion
from photonsim.errors import InputError
from photonsim.training.user_code import load_function

OPTIMIZERS = ("adam", "adamw", "adadelta", "sgd")
MAX_RATES = 32
_RATE = TypeAdapter[float](Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False)])


@functools.cache
def _bare(kind: type[torch.optim.Optimizer]) -> type[torch.optim.Optimizer]:
    """Without the wrappers for torch's compiler. They import it, which takes each process a second."""
    names = "add_param_group", "state_dict", "load_state_dict", "zero_grad", "step"
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    methods["step"] = torch.no_grad()(methods["step"])
    return type(kind.__name__, (kind,), methods)


class Recipe(Spec):
    """An optimizer and the length of a run.

    Args:
        optimizer: `"adam"`, `"adamw"`, `"adadelta"` or `"sgd"`; or a class such as `torch.optim.RMSprop`,
            itself or as `MODULE:NAME`. It is called with the parameters and `lr`.
        learning_rate: one rate. A study also takes a list, and tunes each of its arms over it.
        weight_decay: as in torch, and by default the optimizer's own.
        schedule: `"constant"`; `"cosine"`, which lowers the rate to zero; or `"step"`, which divides it by 10
            halfway.
        momentum: SGD's momentum, Adam's β₁ or Adadelta's ρ.
        batch_size: the samples in each step.
        epochs, steps: the length. Give one of them.
        checkpoints: how often the learning curve is scored after its start.
    """

    optimizer: str | Callable[..., torch.optim.Optimizer] = "adam"
    learning_rate: float | tuple[float, ...] = 1e-3
    weight_decay: float | None = Field(default=None, ge=0, description="By default, the optimizer's own")
    schedule: Literal["constant", "cosine", "step"] = "constant"
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum, Adam's β₁ or Adadelta's ρ")
    batch_size: int = Field(default=128, ge=1, le=2**31)
    epochs: int | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    checkpoints: int = Field(default=10, ge=1, le=100_000, description="Points on the learning curve")

    @field_validator("optimizer", mode="plain")
    @classmethod
    def _names_an_optimizer(cls, value: Any) -> Any:
        if not (callable(value) or (isinstance(value, str) and (value in OPTIMIZERS or ":" in value))):
            raise ValueError(
                f"{value!r:.60} is no optimizer, nor a MODULE:NAME; {suggestion(value, OPTIMIZERS)}"
            )
        return value

    @field_serializer("optimizer", when_used="json")
    def _optimizer_by_name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)

    @field_validator("learning_rate", mode="before")
    @classmethod
    def _rates(cls, value: Any) -> Any:
        listed = list(value) if isinstance(value, list | tuple) else [value]
        if any(isinstance(rate, bool) for rate in listed):
            raise ValueError("cannot be true or false")
        rates = sorted(map(_RATE.validate_python, listed))
        if not 0 < len(set(rates)) == len(rates) <= MAX_RATES:
            raise ValueError(f"list 1 to {MAX_RATES} rates, and each once")
        return tuple(rates) if len(rates) > 1 else rates[0]

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps, and not both")
        return self

    def total_steps(self, samples: int) -> int:
        """The number of optimizer steps on a training set of this size."""
        if self.epochs is not None:
            return math.ceil(self.epochs * samples / min(self.batch_size, samples))
        assert self.steps is not None
        return self.steps

    @property
    def rates(self) -> tuple[float, ...]:
        """The learning rates to choose from, rising."""
        return self.learning_rate if isinstance(self.learning_rate, tuple) else (self.learning_rate,)

    def learning_rate_at(self, progress: float) -> float:
        """The learning rate when this share of the steps has been taken."""
        if isinstance(rate := self.learning_rate, tuple):
            raise InputError("one training takes one learning rate; a list is for a study, which tunes it")
        if self.schedule == "cosine":
            return rate * (1 + math.cos(math.pi * progress)) / 2
        return rate / 10 if self.schedule == "step" and progress >= 0.5 else rate

    def build_optimizer(
        self, parameters: Iterable[torch.Tensor], *, bare: bool = False
    ) -> torch.optim.Optimizer:
        """An optimizer with these settings.

        Args:
            parameters: those that it trains.
            bare: makes a built-in one start sooner, but unfit for `torch.compile`.
        """
        options: dict[str, Any] = {"lr": self.learning_rate_at(0)}
        options |= {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        adam = {"betas": (self.momentum, 0.999), "fused": True}
        built_in: dict[object, tuple[Any, dict[str, Any]]] = {
            "sgd": (torch.optim.SGD, {"momentum": self.momentum, "foreach": True}),
            "adadelta": (torch.optim.Adadelta, {"rho": self.momentum}),
            "adam": (torch.optim.Adam, adam),
            "adamw": (torch.optim.AdamW, adam),
        }
        if self.optimizer in OPTIMIZERS:
            kind, settings = built_in[self.optimizer]
            return (_bare(kind) if bare else kind)(parameters, **settings, **options)
        own = load_function(self.optimizer) if isinstance(self.optimizer, str) else self.optimizer
        call = f"the optimizer {self._optimizer_by_name(self.optimizer)}(parameters, {', '.join(options)})"
        try:
            optimizer = own(list(parameters), **options)
        except Exception as error:
            raise InputError(f"{call} raised {type(error).__name__}: {error}") from error
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"{call} must return a torch.optim.Optimizer, not a {type(optimizer).__name__}")
        if isinstance(optimizer, torch.optim.LBFGS):
            raise InputError("L-BFGS needs the loss at points of its own, and a step gives one gradient")
        return optimizer
