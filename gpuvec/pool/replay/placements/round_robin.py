"""The first host with room from the cursor, which each lease sets to one past its last host."""

from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.room import ByHost, Room
from gpuvec.pool.replay.twins import PlacementTwin


class Twin(PlacementTwin):
    def choose(self, with_room: ByHost) -> int:
        return min(with_room, key=lambda host: (host < self.cursor, host))

    def place(self, job: JobRecord, room: Room) -> ByHost:
        booked = super().place(job, room)
        self.cursor = next(reversed(booked)) + 1
        return booked
