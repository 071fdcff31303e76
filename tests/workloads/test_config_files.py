import contextlib
import re
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.protocol import DType, InputError, SwitchConfig
from upn512.workloads.config import MAX_CONFIG_BYTES, read_settings
from upn512.workloads.values import parse_choice, parse_count, parse_dtype, parse_size

CLEAN = '# café\nports = 16\ndtypes = ["bf16", "fp8e4m3"]\nbuffer_bytes = 65536\necc = true\n'
EXPECTED = SwitchConfig(ports=16, dtypes=(DType.BF16, DType.FP8E4M3), buffer_bytes=65536, ecc=True)


def load(folder, content):
    path = folder / "switch.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return SwitchConfig(**read_settings(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_any_encoding_and_line_end(tmp_path, encoding, line_end):
    assert load(tmp_path, CLEAN.replace("\n", line_end).encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [
        ("交换机配置", "gbk"),
        ("настройка", "cp1251"),
        ("スイッチの設定", "shift_jis"),
        ("交换机", "utf-16-le"),
    ],
)
def test_a_comment_in_any_script(tmp_path, comment, encoding):
    assert load(tmp_path, CLEAN.replace("café", comment).encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("slots=4 # настройка коммутатора\n", "koi8_r"),
        ("# 스위치 설정\r\nslots=4", "cp949"),
        ("# スイッチの設定 表\r\nslots=4", "shift_jis"),
        ("slots=4\n# 交換機設定", "big5"),
    ],
)
def test_a_short_file_in_a_code_page_is_not_taken_for_utf_16(tmp_path, text, encoding):
    assert load(tmp_path, text.encode(encoding)).slots == 4


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.upper(),
        "[Switch]\n" + CLEAN,
        CLEAN.replace("65536", '"64KiB"'),
        CLEAN.replace("65536", "64 kB  # unquoted"),
        CLEAN.replace("65536", "65,536"),
        CLEAN.replace("65536", "0x1_0000"),
        CLEAN.replace("buffer_bytes", "Buffer-Bytes"),
        CLEAN.replace("= 16", '= "16"'),
        CLEAN.replace("= 16", "= 16.0"),
        CLEAN.replace("true", "Yes"),
        CLEAN.replace('"bf16"', "\u201cbfloat16\u201d"),
        CLEAN.replace('["bf16", "fp8e4m3"]', "[torch.bfloat16, float8_e4m3fn]"),
        CLEAN.replace('["bf16", "fp8e4m3"]', '[\n  "F8_E4M3", # first\n  "BF16",\n]'),
    ],
)
def test_other_spellings(tmp_path, text):
    assert load(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prots = 8", "unknown key 'prots'; did you mean 'ports'?"),
        ("buffer_size = 8", "did you mean 'buffer_bytes'?"),
        ("zzz = 8", "the keys are ports, width"),
        ("ports = 8\nPORTS = 4", "ports is set twice"),
        ("ports = 8\nports = 4", "a key is set twice"),
        ("[link]\nports = 8", "unknown table [link]"),
        ("ports = 8.5", "ports: '8.5' is not a whole number"),
        ("ports = true", "ports: 'true' is not a whole number"),
        ("\nports: 8", "line 2"),
        ('dtypes = ["fp8"]', "write fp8e4m3 or fp8e5m2"),
        ("dtypes = []", "at least one"),
        ("ecc = maybe", "neither true nor false"),
        ("ports = 2000", "from 2 to 1024"),
        pytest.param("a = " + "[" * 5000, "not TOML", id="deep"),
        pytest.param("#" * (MAX_CONFIG_BYTES + 1), "limit of 1 MiB", id="large"),
        (b"\x93NUMPY\x01" + bytes(8), "not a text file"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load(tmp_path, text)


@given(st.integers(0, len(CLEAN)), st.binary(max_size=6))
def test_damage_gives_a_configuration_or_a_refusal(tmp_path_factory, place, noise):
    with contextlib.suppress(InputError):
        content = CLEAN.encode()[:place] + noise + CLEAN.encode()[place:]
        assert isinstance(load(tmp_path_factory.getbasetemp(), content), SwitchConfig)


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text()
    assert [field.name for field in fields(SwitchConfig) if f"| `{field.name}` |" not in manual] == []


def test_sizes():
    sizes = {"0": 0, "4096": 4096, "4,096": 4096, "64KiB": 65536, "64 kb": 65536, "1M": 1 << 20, "1e3": 1000}
    sizes |= {"1.5MiB": 3 << 19, "2g": 2 << 30, "0x1B": 27, "12 bytes": 12, "1_024B": 1024}
    assert {text: parse_size(text) for text in sizes} == sizes


@pytest.mark.parametrize("text", ["", "-1", "1,5M", "4.000", "0.3", "1.1K", "K", "4 bits", "nan", "1e999"])
def test_what_is_no_size(text):
    with pytest.raises(InputError):
        parse_size(text)


def test_counts_types_and_choices():
    assert [parse_count(text) for text in ("08", "1e6", "0xff", "1,024")] == [8, 10**6, 255, 1024]
    names = ["BFloat16", "half", "np.float32", "float8_e4m3fn", "FP8-E5M2", "I32"]
    assert [parse_dtype(name) for name in names] == list(DType)
    assert parse_choice("AllReduce", ["reduce", "all-reduce"]) == "all-reduce"
    with pytest.raises(InputError):
        parse_dtype("float8_e4m3fnuz")
