"""Schedulers as users write them, and a cover count that shares no code with the proof."""

import numpy as np

from catlass_py.scheduler import BlockCoord, BlockScheduler


class RoundRobin(BlockScheduler):
    """Only the two required methods, with its cursor in a class attribute."""

    round = 0

    def numbers(self):
        return range(self.block_idx, self.m_cnt * self.n_cnt, self.block_num)

    def coord(self, number):
        return BlockCoord(*divmod(number, self.n_cnt))

    def get_tile_num(self):
        return len(self.numbers())

    def get_tile_idx(self):
        if self.round >= len(self.numbers()):
            return None
        self.round += 1
        return self.coord(self.numbers()[self.round - 1])


def listing(pieces):
    """A scheduler that deals out (m_offset, n_offset, m_size, n_size, k_offset, k_size) rows."""

    class Listing(RoundRobin):
        def numbers(self):
            return range(self.block_idx, len(pieces), self.block_num)

        def coord(self, number):
            return BlockCoord(0, 0, *pieces[number])

    return Listing


def through_cursors(cls):
    """A subclass, which the planner drives core by core like any user's scheduler."""
    return type("Sub" + cls.__name__, (cls,), {})


def all_tiles(schedule):
    return [tile for core in range(schedule.cores) for tile in schedule.tiles(core)]


def cover_count(pieces, shape):
    count = np.zeros(shape, int)
    for m, n, height, width, k, depth, *_ in pieces:
        part = count[m : m + height, n : n + width, k : k + depth]
        assert part.shape == (height, width, depth)
        part += 1
    return count
