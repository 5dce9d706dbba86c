"""What is estimated: a name with coordinates."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimand:
    """One number: a scalar variable, or the element of an array at some coordinates.

    >>> Estimand("rmst", ("treated", "20")).label
    'rmst[treated, 20]'
    """

    name: str
    coords: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Its text in the column `estimand`."""
        return f"{self.name}[{', '.join(self.coords)}]" if self.coords else self.name

    @property
    def at(self) -> float:
        """Its last coordinate as a number, such as a time on a curve. NaN if that is not a number."""
        try:
            return float(self.coords[-1])
        except (IndexError, ValueError):
            return math.nan
