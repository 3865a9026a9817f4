"""Changes to the outcome of one task, on the host."""

import numpy as np

from jaxent.driver.run import Outcome
from jaxent.driver.status import Status


def replace_status(outcome: Outcome, status: Status) -> Outcome:
    """Return `outcome` with this `status`, in the dtype that the loop gives it."""
    return outcome._replace(status=np.asarray(status, np.int32))
