"""The one progress bar."""

import sys

from tqdm import tqdm


def progress_bar(total: int, show: bool, unit: str = "fit") -> tqdm:
    """A bar on standard error. It appears only if the work lasts, and redraws rarely when not on a screen."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total, unit=unit, disable=not show, delay=0.5, mininterval=0.2 if watched else 5, smoothing=0.1
    )
