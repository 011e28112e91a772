"""Calibrated advantages for reinforcement learning.

The modules mirror the C++ namespaces, and run the same code. Arrays are NumPy's, PyTorch's or
lists; results are tensors if any argument is one, and NumPy arrays otherwise. None or NaN marks a
missing value. A bad value raises DataError, and other bad input ValueError or TypeError.

A function such as `advantage.grpo` runs one stage. The class beside it, `advantage.Grpo`, is that
stage for `pipeline`.

`groups` is one id a rollout, an integer or a string, or else the size of adjacent groups. Token
arrays are [rollouts, tokens], or flat with `offsets`; `mask` is 0 at tokens to ignore.
"""

from . import (
    _native,
    advantage,
    calibrate,
    filter,
    fit,
    judge,
    metrics,
    objective,
    recipes,
    reward,
    servers,
    tree,
)
from ._engine.call import cuda_architectures, has_cuda, release_scratch, set_threads
from ._engine.deferred import deferred
from ._engine.errors import DataError
from ._engine.pipeline import Pipeline, pipeline
from ._engine.ranks import across
from ._engine.result import Result, TokenStats
from ._head import head_divergence, head_loss, head_stats
from ._head.divergence import divergence
from ._head.softmax import TopK
from ._head.token_stats import token_stats
from ._pickles import name_publicly as _name_publicly

#: The release, such as "0.3.0".
__version__: str = _native.version

__all__ = [
    "DataError",
    "Pipeline",
    "Result",
    "TokenStats",
    "TopK",
    "across",
    "advantage",
    "calibrate",
    "cuda_architectures",
    "deferred",
    "divergence",
    "filter",
    "fit",
    "has_cuda",
    "head_divergence",
    "head_loss",
    "head_stats",
    "judge",
    "metrics",
    "objective",
    "pipeline",
    "recipes",
    "release_scratch",
    "reward",
    "servers",
    "set_threads",
    "token_stats",
    "tree",
]

_name_publicly(__all__)
