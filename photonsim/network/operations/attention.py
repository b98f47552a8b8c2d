"""The projections of `nn.MultiheadAttention`."""

from types import FunctionType
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor

# Torch's attention hands itself to a function mode whole, which hides its calls of `linear`. This is the same
# code, told that there is no mode to hand itself to.
_whole: Any = functional.multi_head_attention_forward
_opened = FunctionType(
    _whole.__code__, _whole.__globals__ | {"has_torch_function": lambda _: False}, None, _whole.__defaults__
)


def multi_head(chip: "Interceptor", query: Tensor, *args: Any, **kwargs: Any) -> Any:
    chip.note_batch(query.shape[1] if query.ndim == 3 else None, len(query))
    with chip:
        return _opened(query, *args, **kwargs)
