"""Write a block scheduler, prove it exact, and look at what it gives each core."""

import attrs

from catlass_py.scheduler import BlockCoord, BlockScheduler, make_schedule
from catlass_py.testing import check_scheduler


class Diagonal(BlockScheduler):
    """Walks wrapped diagonals, so that cores in one round read different parts of A and B."""

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        slope: int = 1

    def __init__(self, *args):
        super().__init__(*args)
        first = (self.block_idx - self.start_core) % self.block_num
        self.numbers = range(first, self.m_cnt * self.n_cnt, self.block_num)
        self.round = 0

    def get_tile_num(self):
        return len(self.numbers)

    def get_tile_idx(self):
        if self.round == len(self.numbers):
            return None
        diagonal, row = divmod(self.numbers[self.round], self.m_cnt)
        self.round += 1
        return BlockCoord(row, (diagonal + row * self.params.slope) % self.n_cnt)


if __name__ == "__main__":
    print(check_scheduler(Diagonal))

    schedule = make_schedule(Diagonal.configure(base_m=128, base_n=128), (500, 300, 64), cores=4)
    print(schedule)
    for core in range(schedule.cores):
        print(f"core {core}:", [(tile.m_offset, tile.n_offset) for tile in schedule.tiles(core)])
