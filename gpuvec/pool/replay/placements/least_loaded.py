"""The host with the most free GPUs, and of equals the first from the cursor."""

from gpuvec.pool.replay.placements import round_robin
from gpuvec.pool.replay.room import ByHost


class Twin(round_robin.Twin):
    def choose(self, with_room: ByHost) -> int:
        return min(with_room, key=lambda host: (-with_room[host], host < self.cursor, host))
