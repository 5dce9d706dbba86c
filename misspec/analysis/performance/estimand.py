"""What is estimated: a name with coordinates."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

_PLACE = re.compile(r"\{(\d)\}")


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

    def words(self, labels: Mapping[str, str]) -> str:
        """Its text for a reader. In the label of a vector, {0} stands for an element's first coordinate.

        >>> Estimand("survival", ("5",)).words({"survival": "survival at {0} years"})
        'survival at 5 years'
        """
        words = labels.get(self.label, labels.get(self.name, self.name))
        places = [int(place) for place in _PLACE.findall(words)]
        if places and max(places) < len(self.coords):
            return _PLACE.sub(lambda found: self.coords[int(found[1])], words)
        if places:
            return self.label
        return words if self.label in labels else Estimand(words, self.coords).label

    @property
    def at(self) -> float:
        """Its last coordinate as a number, such as a time on a curve. NaN if that is not a number."""
        try:
            return float(self.coords[-1])
        except IndexError, ValueError:
            return math.nan
