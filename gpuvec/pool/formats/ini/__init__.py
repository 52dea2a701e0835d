"""Reading a subset of OMNeT++'s omnetpp.ini as pool scenarios on the campus topology."""

from gpuvec.pool.formats.ini.study import Point, Study, read_ini

__all__ = ["Point", "Study", "read_ini"]
