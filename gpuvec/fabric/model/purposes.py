"""What the fabric's random draws are for. A change here is a change of results."""

# Candidate i of a connection draws for CANDIDATE + i, and there are at most 16.
JITTER, ECMP, SPRAY, TIE, MOVE, CANDIDATE = range(1, 7)
MARK, LOSS, FAULT = range(31, 34)
WORKLOADS = 1000  # and up: see `gpuvec.fabric.workloads`

# What a route's draw is shifted by, before it is mixed again for each further choice.
NEXT_CHOICE = 1  # the choice at tier 2. That at tier 1 uses the draw as it is
DETOURS = {1: 2, 2: 3}  # by tier: the choice among live links, where the first one is dead
CORE, SPINE_DETOUR, CORE_DETOUR = 1, 2, 3
FLOW_STRIDE = 0x3C6EF373  # keeps apart the draws of chunks that meet at a link at one instant
