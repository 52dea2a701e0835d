"""An event-driven implementation of the packet level, to check the tick engine against.

It follows docs/fabric-model.md and docs/transport-model.md. It shares the scenario, the draws and
the digest with the engine, and none of its mechanics.

Those pages leave the scales, the rounding and the arguments of draws to these files:

- `kernel` and `agenda`: the order of events, and when tasks start.
- `links`: wire times, drops, trims and marks. `outages`: faults and their detection.
- `senders` and `flows`: the calls of policies, round-robin, and go-back-N. `connections`: pacing.
- `routes`: telemetry, and the route for a draw. `uplinks`: routing in the switches.
- `pfc` and `memory`: PFC's queues, its pauses, and deadlock.
- `servers`: computations, and the scale-up switch.
- `routers` and `controls`: each built-in policy.
"""
