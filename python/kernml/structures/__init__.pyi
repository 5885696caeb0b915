from .builtin import Multiclass as Multiclass
from .builtin import MultiLabel as MultiLabel
from .builtin import Ranking as Ranking
from .builtin import Tagging as Tagging
from .protocol import Constraint as Constraint
from .protocol import Scorer as Scorer
from .protocol import Structure as Structure
from .protocol import Term as Term
