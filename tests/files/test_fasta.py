import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent import files

CLEAN = ">first\nACGU-A\n>second one\nAC-UUA\n"


@pytest.fixture
def read_text(tmp_path):
    def read(text, name="family.fasta", **options):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return files.read_fasta(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CLEAN, "family.fa.gz"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "family.fasta"),
        (CLEAN.replace("\n", "\r"), "family.fasta"),
        ("; comment\n\n> first \nacg\nu.a*\n\n\ufeff>second one\n AC- UUA", "family.txt"),
        (">first\nACggGU-A\n>second one\nAC..-UUAc\n", "family.a3m"),
    ],
)
def test_variant_gives_clean_alignment(read_text, text, name):
    expected = files.Alignment(("ACGU-A", "AC-UUA"), ("first", "second one"), "-ACGU")
    assert read_text(text, name) == expected


@given(st.lists(st.text("ACGU-", min_size=7, max_size=7), min_size=1), st.integers(1, 8))
def test_line_width_does_not_matter(tmp_path_factory, sequences, width):
    path = tmp_path_factory.mktemp("fasta") / "family.fasta"
    wrapped = ("\n".join(s[i : i + width] for i in range(0, 7, width)) for s in sequences)
    path.write_text("".join(f">name\n{text}\n" for text in wrapped))
    assert list(files.read_fasta(path)) == sequences


@pytest.mark.parametrize(
    ("sequence", "alphabet"), [("ACGT", "-ACGT"), ("MKVLA", "-ACDEFGHIKLMNPQRSTVWY")]
)
def test_alphabet_is_detected(read_text, sequence, alphabet):
    assert read_text(f">a\n{sequence}\n").alphabet == alphabet


def test_unknown_symbols_are_reported_replaced_or_dropped(read_text):
    text = CLEAN + ">third\nACNUUA\n"
    with pytest.raises(ValueError, match="line 5: sequence 'third' has 'N' at site 3"):
        read_text(text)
    assert read_text(text, unknown="gap")[2] == "AC-UUA"
    dropped = read_text(text, unknown="drop")
    assert (len(dropped), dropped.dropped_names) == (2, ("third",))
    assert read_text(text, alphabet="-acgun")[2] == "ACNUUA"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "has no sequences"),
        ("ACGU\n" + CLEAN, {}, "line 1: expected a FASTA header"),
        (CLEAN + ">third\nACG\n", {}, "line 5: sequence 'third' has 3 sites, but most have 6"),
        (CLEAN + ">third\n", {}, "'third' is empty"),
        (CLEAN, {"alphabet": "dna", "unknown": "drop"}, "Every sequence"),
        (CLEAN, {"alphabet": "ACGU", "unknown": "gap"}, "has no gap"),
        (CLEAN, {"unknown": "skip"}, "unknown must be one of"),
    ],
)
def test_invalid_file_raises(read_text, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(text, **options)
