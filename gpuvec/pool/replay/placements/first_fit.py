"""The lowest-numbered host with room."""

from gpuvec.pool.replay.room import ByHost
from gpuvec.pool.replay.twins import PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: ByHost) -> int:
        return min(with_room)
