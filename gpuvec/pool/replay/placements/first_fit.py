"""The lowest-numbered host with room."""

from gpuvec.pool.replay.books import Free, PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: Free) -> int:
        return min(with_room)
