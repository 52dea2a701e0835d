"""The first host with room from the cursor, which each lease sets to one past its last host."""

from gpuvec.pool.replay.agenda import JobRecord
from gpuvec.pool.replay.books import Free, PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: Free) -> int:
        return min(with_room, key=lambda host: (host < self.cursor, host))

    def update(self, job: JobRecord, free: Free, last_host: int) -> None:
        self.cursor = last_host + 1
