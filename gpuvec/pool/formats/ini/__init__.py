"""Reading a subset of OMNeT++'s omnetpp.ini as pool scenarios on the campus topology."""
