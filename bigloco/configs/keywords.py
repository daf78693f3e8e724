"""The methods' options as keywords of a public function, for type checkers and for `help`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from textwrap import fill
from typing import Any, TypedDict, TypeVar

from bigloco.configs.registry import METHODS, OPTIONS, methods_taking

Function = TypeVar("Function", bound=Callable[..., Any])


class MethodOptions(TypedDict, total=False):
    """The fields of all the configurations, as a user may write them."""

    seed: int
    rank: int | str | Sequence[int] | None
    penalty: float | str | Sequence[float] | None
    weighting: str
    min_rating: float | None
    half_life: float | str | timedelta | None
    intercept: bool | float | None
    taper: float | None
    damping: float | None
    pooling: float | None
    dimensions: int | None
    source_weights: str | None
    friends_of_friends: float | None
    purchase_rank: int | None
    purchase_weights: str | None
    feature_weight: float | None
    tolerance: float | None
    max_passes: int | None
    friend_votes: bool
    friend_weight: float | None
    gamma: float | None
    kernel_penalty: float | None
    landmarks: int | None
    rocchio: bool
    whitening: float | None
    page_weight: float | None
    neighbours: int
    epochs: int | None
    learning_rate: float | None
    biases: bool
    user_penalty: float | None
    item_penalty: float | None
    user_bias_penalty: float | None
    item_bias_penalty: float | None
    noise_variance: float
    user_precision: float | None
    item_precision: float | None
    user_bias_precision: float | None
    item_bias_precision: float | None


def help_of(name: str) -> str:
    """An option's help, after the names of its methods if the default one does not take it."""
    methods = methods_taking(name)
    prefix = "" if next(iter(METHODS)) in methods else f"{', '.join(methods)}: "
    return prefix + OPTIONS[name][0].help


def spelled_out(keywords: Any) -> Callable[[Function], Function]:
    """Show each key of a TypedDict in a function's signature, in place of its `**keywords`.

    The methods' options among them are also added to its docstring.
    """
    kinds: Mapping[str, Any] = keywords.__annotations__

    def spell(function: Function) -> Function:
        *named, _ = (signature := inspect.signature(function)).parameters.values()
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=OPTIONS[name][1] if name in OPTIONS else None,
                annotation=kind,
            )
            for name, kind in kinds.items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*named, *added])
        lines = [
            fill(f"{name}: {help_of(name)}", 96, subsequent_indent="    ")
            for name in kinds
            if name in OPTIONS
        ]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return function

    return spell
