"""awswrangler, for Athena and S3 Select."""

from typing import Any


def import_awswrangler() -> Any:
    """Left to itself, it would work on Ray and in Modin wherever those are installed."""
    import awswrangler

    awswrangler.engine.set("python")
    awswrangler.memory_format.set("pandas")
    return awswrangler
