"""Fast, exact support vector machines and kernel methods."""

import typing

from kernml import areas
from kernml._core import __version__ as __version__
from kernml.convergence import Convergence as Convergence
from kernml.convergence import ConvergenceWarning as ConvergenceWarning
from kernml.data import *
from kernml.kernels import *
from kernml.outputs import Outputs as Outputs
from kernml.progress import Progress as Progress
from kernml.protocol import FittedTransform as FittedTransform
from kernml.protocol import Learner as Learner
from kernml.protocol import Model as Model
from kernml.protocol import Transform as Transform
from kernml.run import Run as Run
from kernml.values import record as record
from kernml.values import spec as spec
from kernml.verbs import fit as fit
from kernml.verbs import predict as predict
from kernml.verbs import transform as transform

if typing.TYPE_CHECKING:
    from kernml import plot as plot
    from kernml import sklearn as sklearn
    from kernml import structures as structures
    from kernml import testing as testing
    from kernml.demo import *
    from kernml.io import *
    from kernml.learners.auto import *
    from kernml.learners.direct import *
    from kernml.learners.linear import *
    from kernml.learners.structured import *
    from kernml.learners.svm import *
    from kernml.learners.wrappers import *
    from kernml.results import *
    from kernml.selection import *
    from kernml.transforms import *
else:
    _LOADED = [name for name, value in globals().items() if name[0] != "_" and callable(value)]

    def __getattr__(name: str) -> object:
        if name in areas.SUBPACKAGES:
            return areas.imported(name)
        if name == "__all__":
            lent = (name for area in areas.in_turn() for name in area.__all__)
            return [*_LOADED, *lent, "structures"]
        # `from kernml import checks` asks here first, and must not load every area.
        is_public = not name.startswith("_") and not areas.is_module(name)
        for area in areas.in_turn() if is_public else ():
            if name in area.__all__:
                return globals().setdefault(name, getattr(area, name))
        raise AttributeError(f"module 'kernml' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
