"""What is estimated: a name with coordinates."""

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
