"""Images of more than 8 bits, whose values may be on another scale than a dataset's or a model's."""

from headrace.formats.pictures import Extent, Levels

_WHOLE_NUMBERS = 100  # a range of at least this is not that of floats from 0 to 1
_FAR_OUTSIDE = 4  # times the range


def scale_fault(extent: Extent | None, levels: Levels) -> str:
    """Why an image with these values would come out all black or all white. Empty if it would not."""
    if not extent:
        return ""
    span = levels.white - levels.black
    would_be_black = extent.is_from_0_to_1 and span >= _WHOLE_NUMBERS
    would_be_white = extent.high - levels.black > _FAR_OUTSIDE * span and extent.low < extent.high
    if not would_be_black and not would_be_white:
        return ""
    return (
        f"its values run from {extent.low:,.4g} to {extent.high:,.6g}, on another scale than the one from "
        f"{levels.black:,.6g} for black to {levels.white:,.6g} for white"
    )


def is_far_darker(extent: Extent | None, levels: Levels, usual_grey: float) -> bool:
    """Whether even its bright parts are far below the training images' mean, as 12 bits are among 16."""
    if not extent or extent.low == extent.high:
        return False
    brightest_grey = 255 * (extent.high - levels.black) / (levels.white - levels.black)
    return brightest_grey < usual_grey / 4
