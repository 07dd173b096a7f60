"""Schedulers of a user's own, in a module that another process can import."""

from catlass_py.scheduler import BlockCoord, BlockScheduler


class Backwards(BlockScheduler):
    def __init__(self, *args):
        super().__init__(*args)
        self.numbers = list(range(self.block_idx, self.m_cnt * self.n_cnt, self.block_num))

    def get_tile_num(self):
        return len(self.numbers)

    def get_tile_idx(self):
        return BlockCoord(*divmod(self.numbers.pop(), self.n_cnt)) if self.numbers else None


class Forgetful(Backwards):
    def __init__(self, *args):
        super().__init__(*args)
        self.numbers = [number for number in self.numbers if number]
