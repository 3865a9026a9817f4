from .figures import save as save
from .frames import sweep as sweep
from .residuals import convergence as convergence
