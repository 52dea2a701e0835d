"""What the fabric's random draws are for. A change here is a change of results."""

JITTER, TIE = 1, 4  # the built-in routers use 2, 3 and 5 to 21, each in its own file
MARK, LOSS, FAULT, PORT = range(31, 35)
WORKLOADS = 1000  # and up: see workloads/pattern.py

# What a route's draw is shifted by, before it is mixed again for each further choice.
NEXT_CHOICE = 1  # the choice at tier 2. That at tier 1 uses the draw as it is
DETOURS = {1: 2, 2: 3}  # by tier: the choice among live links, where the first one is dead
FLOW_STRIDE = 0x3C6EF373  # keeps apart the draws of chunks that meet at a link at one instant
