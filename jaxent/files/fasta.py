"""The reader of multiple sequence alignments in the FASTA format."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxent.files import grids
from jaxent.files.arguments import require_string
from jaxent.models.spins.symbols import GAP, NAMED_ALPHABETS, read_alphabet
from jaxent.serialization.storage import PathLike

# In these formats, lower-case letters and dots are insertions, which belong to no site.
_INSERTION_SUFFIXES = (".a2m", ".a3m")
FASTA_SUFFIXES = (".fasta", ".fa", ".fas", ".fna", ".faa", ".afa", ".mfa", *_INSERTION_SUFFIXES)

_INSERTION = re.compile(r"[a-z.]+")
_UNKNOWN_MODES = ("error", "gap", "drop")
_MIN_NUCLEOTIDE_FRACTION = 0.9


@dataclasses.dataclass(frozen=True, repr=False)
class Alignment(Sequence[str]):
    """Sequences of equal length, as returned by `read_fasta`. It is a sequence of those strings.

    Attributes:
        sequences: The sequences, in upper case and with `-` for a gap.
        names: The header of each sequence, without its `>`.
        alphabet: The symbols that the sequences may contain.
        dropped_names: The headers of the sequences that `unknown="drop"` removed.

    Example:
        >>> from jaxent import files
        >>> alignment = files.Alignment(("AC-", "ACU"), ("first", "second"), "-ACGU")
        >>> len(alignment), alignment[1]
        (2, 'ACU')
    """

    sequences: tuple[str, ...]
    names: tuple[str, ...]
    alphabet: str
    dropped_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, index: Any) -> Any:
        return self.sequences[index]

    def __repr__(self) -> str:
        site_count = len(self.sequences[0]) if self.sequences else 0
        return f"Alignment({len(self)} sequences, {site_count} sites, alphabet {self.alphabet!r})"


class _Record(NamedTuple):
    line: int
    name: str
    sequence: str


def read_fasta(
    path: PathLike, *, alphabet: str | None = None, unknown: str = "error", encoding: str = "utf-8"
) -> Alignment:
    r"""Read aligned sequences from a FASTA file.

    Letters may have either case, and `.` is a gap. In an `.a2m` or `.a3m` file, lower-case letters
    and dots are insertions instead, and are removed.

    Args:
        path: The file to read. A name that ends in `.gz` is decompressed.
        alphabet: `"protein"`, `"rna"`, `"dna"`, or a string of the symbols. By default, it is
            detected among the first three, which include the gap `-`.
        unknown: What a symbol outside the alphabet, such as `N` or `X`, causes: `"error"`;
            `"gap"`, which replaces it; or `"drop"`, which removes its sequence.
        encoding: The file's encoding.

    Returns:
        The alignment, which `fit_potts` accepts.

    Raises:
        ValueError: The file is unreadable or too large, its sequences differ in length, or one has
            an unknown symbol. The message names the line, the sequence and the site.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "family.fasta")
        ...     _ = path.write_text(">first\nAC\nGU\n>second\nac.u\n")
        ...     files.read_fasta(path).sequences
        ('ACGU', 'AC-U')
    """
    if unknown not in _UNKNOWN_MODES:
        raise ValueError(f"unknown must be one of {_UNKNOWN_MODES}, not {unknown!r}.")
    if alphabet is not None:
        require_string(alphabet, "alphabet")
        alphabet = "".join(map(str, read_alphabet(alphabet.upper())))
    records = list(_parse_records(path, encoding))
    if not records:
        raise ValueError(f"{path} has no sequences. Each must follow a line that starts with '>'.")
    _require_equal_lengths(path, records)
    alphabet = alphabet or _detect_alphabet(records)
    if unknown == "gap" and GAP not in alphabet:
        raise ValueError(f"The alphabet {alphabet!r} has no gap to replace unknown symbols by.")

    unknown_symbol = re.compile(f"[^{re.escape(alphabet)}]")
    sequences, names, dropped_names = [], [], []
    for line, name, sequence in records:
        match = unknown_symbol.search(sequence)
        if match and unknown == "error":
            raise ValueError(
                f"{path}, line {line}: sequence {name[:80]!r} has {match[0]!r} at site "
                f"{match.start() + 1}, which is not in the alphabet {alphabet!r}. Specify the "
                "alphabet, or set unknown to gap or drop."
            )
        if match and unknown == "drop":
            dropped_names.append(name)
        else:
            sequences.append(unknown_symbol.sub(GAP, sequence))
            names.append(name)
    if not sequences:
        raise ValueError(f"Every sequence of {path} has a symbol that is not in {alphabet!r}.")
    return Alignment(tuple(sequences), tuple(names), alphabet, tuple(dropped_names))


def _parse_records(path: PathLike, encoding: str) -> Iterator[_Record]:
    """Yield each record with its sequence normalised. Empty lines and comments are skipped."""
    has_insertions = grids.get_format_suffix(path) in _INSERTION_SUFFIXES
    records: list[tuple[int, str, list[str]]] = []
    for line_number, raw_line in enumerate(grids.read_text(path, encoding).split("\n"), 1):
        # Concatenated files can have a byte-order mark before any header.
        line = raw_line.removeprefix("\ufeff").strip()
        if line.startswith(">"):
            records.append((line_number, line[1:].strip(), []))
        elif line and not line.startswith((";", "#")):
            if not records:
                raise ValueError(
                    f"{path}, line {line_number}: expected a FASTA header that starts with '>', "
                    f"not {line[:80]!r}."
                )
            records[-1][2].extend(line.split())
    for line_number, name, parts in records:
        sequence = "".join(parts).removesuffix("*")
        sequence = _INSERTION.sub("", sequence) if has_insertions else sequence
        yield _Record(line_number, name, sequence.upper().replace(".", GAP))


def _require_equal_lengths(path: PathLike, records: list[_Record]) -> None:
    expected = Counter(len(record.sequence) for record in records).most_common(1)[0][0]
    for line, name, sequence in records:
        location = f"{path}, line {line}: sequence {name[:80]!r}"
        if not sequence:
            raise ValueError(f"{location} is empty.")
        if expected and len(sequence) != expected:
            raise ValueError(
                f"{location} has {len(sequence)} sites, but most have {expected}. Align the "
                "sequences first. If lower-case letters are insertions, use the suffix .a3m."
            )


def _detect_alphabet(records: list[_Record]) -> str:
    letters = "".join(record.sequence for record in records).replace(GAP, "")
    if sum(map(letters.count, "ACGTUN")) < _MIN_NUCLEOTIDE_FRACTION * len(letters):
        return NAMED_ALPHABETS["protein"]
    return NAMED_ALPHABETS["dna" if letters.count("T") > letters.count("U") else "rna"]
