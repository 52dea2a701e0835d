"""The host with the fewest free GPUs, and of equals the lowest-numbered."""

from gpuvec.pool.replay.room import ByHost
from gpuvec.pool.replay.twins import PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: ByHost) -> int:
        return min(with_room, key=lambda host: (with_room[host], host))
