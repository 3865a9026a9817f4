from . import algebra as algebra
from . import monitor as monitor
from .errors import ConvergenceError as ConvergenceError
from .errors import InfeasibleError as InfeasibleError
