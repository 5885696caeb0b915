from . import composed as composed
from . import features as features
from . import kernel as kernel
from . import linear as linear
from . import neighbours as neighbours
from . import parse as parse
from . import storage as storage
from . import strings as strings
from . import structured as structured
from . import svm as svm
from . import symmetric as symmetric

__all__ = [
    "__version__",
    "composed",
    "features",
    "kernel",
    "linear",
    "neighbours",
    "parse",
    "simd_level",
    "storage",
    "strings",
    "structured",
    "svm",
    "symmetric",
]

__version__: str
simd_level: str
