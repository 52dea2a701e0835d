"""An event-driven implementation of the packet level, to check the tick engine against.

It follows docs/fabric-model.md and docs/transport-model.md. It shares the scenario, the draws and
the digest with the engine, and none of its mechanics.
"""
