"""Fast, exact support vector machines and kernel methods."""

from typing import TYPE_CHECKING

from kernml import structures as structures
from kernml._core import __version__ as __version__
from kernml.convergence import Convergence as Convergence
from kernml.convergence import ConvergenceWarning as ConvergenceWarning
from kernml.data import *
from kernml.demo import demo_data as demo_data
from kernml.io import *
from kernml.kernels import *
from kernml.learners.auto import AutoSVM as AutoSVM
from kernml.learners.auto import AutoSVR as AutoSVR
from kernml.learners.direct import *
from kernml.learners.linear import *
from kernml.learners.structured import *
from kernml.learners.svm import *
from kernml.learners.wrappers import *
from kernml.outputs import Outputs as Outputs
from kernml.progress import Progress as Progress
from kernml.protocol import FittedTransform as FittedTransform
from kernml.protocol import Learner as Learner
from kernml.protocol import Model as Model
from kernml.protocol import Transform as Transform
from kernml.results import *
from kernml.run import Run as Run
from kernml.selection import *
from kernml.transforms import *
from kernml.values import record as record
from kernml.values import spec as spec
from kernml.verbs import fit as fit
from kernml.verbs import predict as predict
from kernml.verbs import transform as transform

if TYPE_CHECKING:
    from kernml import plot as plot
    from kernml import sklearn as sklearn
    from kernml import testing as testing
else:

    def __getattr__(name: str) -> object:
        # These need optional packages, so they load on first use.
        if name in ("plot", "sklearn", "testing"):
            import importlib

            return importlib.import_module(f"kernml.{name}")
        raise AttributeError(f"module 'kernml' has no attribute {name!r}")
