import pytest

from catlass_py.collective import Rounds
from catlass_py.collective.rounds import as_rounds, first_row_sent, rows_of
from catlass_py.errors import ArgumentError, ScheduleError


def test_a_number_gives_a_legal_cut_whenever_there_is_one():
    for rows in range(1, 100):
        for count in range(1, 15):
            if not any(0 < rows - (count - 1) * head <= head for head in range(1, rows + 1)):
                with pytest.raises(ScheduleError, match="cannot be cut"):
                    as_rounds(count, rows)
                continue
            cut = as_rounds(count, rows)
            spans = [rows_of(cut, index) for index in range(count)]
            assert cut.count == count
            assert [row for span in spans for row in span] == list(range(rows))
            assert [first_row_sent(cut, index) for index in range(count)] == [s[0] for s in spans]
            assert bool(cut.padded) == (cut.tail_rows % 16 > 0)


def test_cuts_from_a_height():
    assert Rounds.of_height(1000, 256) == Rounds(3, 256, 1, 232)
    assert Rounds.of_height(512, 256) == Rounds(2, 256)
    assert Rounds.without_tail(1000, 300) == Rounds(4, 250)
    assert Rounds.without_tail(1000, 249) == Rounds(5, 200)
    assert Rounds.without_tail(997, 256) == Rounds(1, 997)


@pytest.mark.parametrize(
    ("rounds", "rule", "words"),
    [
        (Rounds(2, 32, 2, 18), "several_tails", "read from row 96 and land on row 82"),
        (Rounds(2, 26, 1, 48), "long_tail", "longer than the head"),
        (Rounds(3, 32, 1, 4, padded=False), "tail_alignment", "no multiple of 16"),
        (Rounds(3, 32), "round_cover", "100 rows"),
        (Rounds(2, 50, 1, 0), "round_cover", "no empty round"),
    ],
)
def test_illegal_forms_are_refused_by_name(rounds, rule, words):
    with pytest.raises(ScheduleError, match=words) as caught:
        as_rounds(rounds, 100)
    assert caught.value.rule == rule


@pytest.mark.parametrize("fields", [(1, 0), (-1, 4), (1.0, 4), (1, 4, True)])
def test_fields_are_whole_numbers(fields):
    with pytest.raises(ArgumentError):
        Rounds(*fields)
