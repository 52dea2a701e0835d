"""The host with the most free GPUs, and of equals the first from the cursor."""

from gpuvec.pool.replay.books import Free
from gpuvec.pool.replay.placements import round_robin


class Twin(round_robin.Twin):
    def choose(self, with_room: Free) -> int:
        return min(with_room, key=lambda host: (-with_room[host], host < self.cursor, host))
