"""An answer about one arm, which was chosen after seeing the data."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Chosen:
    """`arm` is a position or a label in a vector estimand. `answer` is in any form of a plain function's."""

    arm: int | str
    answer: Any
