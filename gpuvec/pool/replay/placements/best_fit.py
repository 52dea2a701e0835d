"""The host with the fewest free GPUs, and of equals the lowest-numbered."""

from gpuvec.pool.replay.books import Free, PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: Free) -> int:
        return min(with_room, key=lambda host: (with_room[host], host))
