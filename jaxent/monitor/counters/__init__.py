"""Converts raw SNMP counter readings to byte counts."""

from jaxent.monitor.counters.differences import (
    MAX_INTERVALS,
    Increments,
    Span,
    check_bits,
    increments,
    regular_edges,
)

__all__ = ["MAX_INTERVALS", "Increments", "Span", "check_bits", "increments", "regular_edges"]
