"""An event-driven implementation of docs/fabric-model.md, to check the tick engine against.

It shares the scenario, the draws and the digest with the engine, and none of its mechanics.
"""
