import pytest

from catlass_py._support.limits import MAX_TABLE_BYTES, MAX_TABLE_ROWS
from catlass_py.cli.shapes_table import read_shapes
from catlass_py.device.formats import as_format
from catlass_py.errors import ArgumentError, UnusedInputWarning

CLEAN = "name,M,N,K\nqkv,2048,6144,4096\n输出层,1,1000,11008\n"
EXPECTED = [("qkv", (2048, 6144, 4096)), ("输出层", (1, 1000, 11008))]


@pytest.fixture
def read(tmp_path):
    def read_content(content, encoding=None):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_shapes(
            str(path), {"dtype": lambda cell: as_format(cell).name, "layout_b": str}, encoding
        )

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk")),
        *(
            (CLEAN + end).encode(name)
            for name in ("utf-8", "utf-16-le", "gbk")
            for end in ("", "\x1a", "\0" * 64)
        ),
        *(("\ufeff" + CLEAN).encode(name) for name in ("utf-16-be", "utf-32-be", "gb18030")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,\n", ",,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", " , ", "|")),
        "Shapes of one layer, 2nd draft\n\n" + CLEAN + "\nSource: the profiler\n",
        CLEAN + "Total,2049,7144,15104\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("输", "Feed-forward,,,\nname,M,N,K\n输"),
        "k,,Layer,n,M (tokens)\n4096,,qkv,6144,2048\n11008,,输出层,1000,1\n",
        'name,M,N,K\nqkv,2048.0,"6,144","4,096.00"\n输出层,1.0,"1,000",1.1008E+04\n',
        "name;M;N;K\nqkv;2048,0;6 144;4.096,00\n输出层;'1;1\u00a0000;11'008\n",
    ],
)
def test_a_saved_table_reads_like_a_clean_one(read, content):
    assert [layer[:2] for layer in read(content)] == EXPECTED


def test_accents_are_not_taken_for_chinese(read):
    assert read("name,M,N,K\ntête,1,2,3\n".encode("cp1252"))[0].name == "tête"


@pytest.mark.parametrize(("name", "encoding"), [("出力層", "shift_jis"), ("слой", "cp1251")])
def test_a_stated_encoding_is_obeyed(read, name, encoding):
    content = f"name,M,N,K\n{name},1,2,3\n".encode(encoding)
    assert read(content, encoding)[0].name == name
    for wrong, words in (("utf-8", "not text in utf-8"), ("gbq", "unknown"), ("hex", "unknown")):
        with pytest.raises(ArgumentError, match=words):
            read(content, wrong)


@pytest.mark.parametrize("encoding", ["gbk", "utf-8", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "mark"),
    [("层", ""), ("注意力", ""), ("前馈", ""), ("q", "\u2019"), ("q", "\uff0c"), ("q", "\u3000")],
)
def test_a_few_characters_repeated_in_every_row_are_read(read, capsys, encoding, name, mark):
    rows = "".join(f"{name}{i};4{mark}096;2;3\n" for i in range(32))
    layers = read(f"name;M;N;K\n{rows}".encode(encoding))
    assert [layer[:2] for layer in layers] == [(f"{name}{i}", (4096, 2, 3)) for i in range(32)]
    assert not capsys.readouterr().err


def test_a_chinese_total_is_no_shape_even_in_the_wrong_encoding(read):
    assert len(read("name,M,N,K\nq,1,2,3\n合计,1,2,3\n".encode("gbk"), "cp1252")) == 1


@pytest.mark.parametrize("title", ["layout_b", "Layout B", "--layout-b", "layoutB"])
def test_optional_columns(read, title):
    assert read(f"M,N,K,DType,Count,{title}\n1,2,3,BF16,32,nz\n\n4,5,6\n7,8,9,-,,N/A\n") == [
        ("", (1, 2, 3), {"dtype": "bfloat16", "layout_b": "nz"}, 32, 2),
        ("", (4, 5, 6), {}, 1, 4),
        ("", (7, 8, 9), {}, 1, 5),
    ]


def test_each_other_column_is_named_once(read):
    with pytest.warns(UnusedInputWarning) as caught:
        read(",name,op,M,N,K,Layuot_b,\n0,a,mm,1,2,3,nz,\n1,b,mm,1,2,3,nz,\n")
    untitled, second_name, slip = (str(each.message) for each in caught)
    assert "Column 1 " in untitled
    assert "'op'" in second_name
    assert "'Layuot_b'" in slip
    assert "Did you mean 'layout_b'" in slip


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("4.096", "could be 4096 or 4.096"),
        ("128.000", "could be 128000 or 128"),
        ("4,000", "could be 4000 or 4"),
        ("1.05E+06", "rounded"),
        *((cell, "whole number") for cell in ("12.5", "-1", "4k", "", "#REF!", "40,96", "9" * 99)),
        ("9" * 15, "past the limit"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_place(read, cell, words):
    with pytest.raises(ArgumentError, match=rf"shapes.csv: row 4, column N: .*{words}") as caught:
        read(f"title\nM;N;K\n1;2;3\n1;{cell};3\n")
    assert (caught.value.row, caught.value.column) == (4, "N")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no row names"),
        ("1,2,3\n", "no row names"),
        ("M,N,K\n", "no shapes"),
        ("M,N,K,m\n1,2,3,4\n", "columns 1 and 4"),
        ("M,N,K\n4,096,2,3\n", "row 2 has 4 cells"),
        ("name,M,N,K\nqkv;1;2;3\n", "row 2, column M"),
        ("M,N,K,dtype\n1,2,3,flaot16\n", "row 2, column dtype.*Did you mean"),
        pytest.param('M,N,K\n1,2,"' + "3" * 200_000, "row 2 is not CSV", id="long cell"),
        ("M,N,K\n1,2\0,3\n", "line 2 holds a NUL"),
        (b"PK\x03\x04", "workbook"),
        (b"\xff\xfe\x00", "not text"),
        pytest.param("M,N,K\n" + "1,2,3\n" * (MAX_TABLE_ROWS + 1), "more than", id="many rows"),
        pytest.param(bytes(MAX_TABLE_BYTES + 1), "past the limit", id="many bytes"),
    ],
)
def test_a_bad_table_is_refused(read, content, words):
    with pytest.raises(ArgumentError, match=words):
        read(content)
