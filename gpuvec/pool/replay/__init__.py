"""An event-driven implementation of docs/pool-model.md, to check the vectorised engine against.

It shares the scenario, the draws and the digest with the engine, and none of its mechanics.
"""
