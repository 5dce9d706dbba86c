"""A table's text, set for a terminal, a web page, Markdown or LaTeX."""

import html
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

_GAP = "  "
_NARROWEST = 20  # to which a column of words may be wrapped
_SHORT = 32  # a cell up to this long is never wrapped on a page
_NUMERIC = re.compile(r"[-+<>]?[\d∞{\[]")
_INTERVAL = re.compile(r"^(\S+) (\(\S+ to \S+\))$")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}"}
_LATEX |= {"∞": r"$\infty$", "∪": r"$\cup$", "×": r"$\times$", "<": "$<$", ">": "$>$", "|": "$|$", "\n": " "}


def columns_in(text: str) -> int:
    """How wide some text is in a terminal, where an East Asian character takes two columns."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def lines_of(text: str, width: int, first: str = "", later: str = "", at_hyphens: bool = False) -> list[str]:
    """Text wrapped at its spaces, but not inside `n = 50`."""
    tied = text.replace(" = ", "\0=\0")
    lines = textwrap.wrap(
        tied,
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=at_hyphens,
        break_long_words=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _padded(text: str, width: int, to_right: bool = False) -> str:
    spaces = " " * (width - columns_in(text))
    return spaces + text if to_right else text + spaces


@dataclass
class Grid:
    """Cells of text. The first `keys` columns say what each row is."""

    groups: list[str]
    """For each column, any heading that it shares with its neighbours."""
    header: list[str]
    rows: list[list[str]]
    keys: int = 0
    notes: Sequence[str] = ()
    marks: dict[tuple[int, int], str] = field(default_factory=dict)
    """By row and column, a cell's own note."""

    def without_column(self, place: int) -> Grid:
        def cut(cells: list[str]) -> list[str]:
            return cells[:place] + cells[place + 1 :]

        marks = {(row, at - (at > place)): note for (row, at), note in self.marks.items() if at != place}
        return replace(
            self,
            groups=cut(self.groups),
            header=cut(self.header),
            rows=list(map(cut, self.rows)),
            marks=marks,
        )

    def _letters(self) -> dict[str, str]:
        """A letter for each distinct note: a to z, then aa."""
        alphabet = "abcdefghijklmnopqrstuvwxyz"
        letters = ("".join(own) for n in itertools.count(1) for own in itertools.product(alphabet, repeat=n))
        return dict(zip(dict.fromkeys(self.marks.values()), letters, strict=False))

    def _spans(self) -> list[tuple[str, int]]:
        return [(group, len(list(own))) for group, own in itertools.groupby(self.groups)]

    def _are_numbers(self) -> list[bool]:
        return [
            place >= self.keys and all(_NUMERIC.match(row[place]) for row in self.rows if row[place])
            for place in range(len(self.header))
        ]

    def _body(self) -> Iterator[list[tuple[str, str]]]:
        """Each cell's text and letter. A label that the row above has too is left out."""
        letters, above = self._letters(), None
        for number, row in enumerate(self.rows):
            shared = 0
            while above and shared < self.keys - 1 and row[shared] == above[shared]:
                shared += 1
            above = row
            yield [
                ("" if place < shared else text, letters.get(self.marks.get((number, place), ""), ""))
                for place, text in enumerate(row)
            ]

    def _plain_body(self) -> list[list[str]]:
        return [[f"{text} [{mark}]" if mark else text for text, mark in row] for row in self._body()]

    def _aligned_body(self) -> list[list[str]]:
        """With room for a letter in every cell of a column that has one, so that the numbers line up."""
        body = [[(text, mark and f" [{mark}]") for text, mark in row] for row in self._body()]
        rooms = [max(len(mark) for _, mark in column) for column in zip(*body, strict=True)]
        return [
            [text + mark.ljust(room) for (text, mark), room in zip(row, rooms, strict=True)] for row in body
        ]

    def _plain_notes(self) -> list[str]:
        lettered = " ".join(f"[{letter}] {note}." for note, letter in self._letters().items())
        return list(filter(None, [" ".join(self.notes), lettered]))

    def widths(self, room: int) -> list[int]:
        """Of the columns in a terminal. Headers, and then words, are wrapped to fit. Numbers never are."""
        columns = list(zip(*self._aligned_body(), strict=True)) or [("",)] * len(self.header)
        cells = [max(map(columns_in, column)) for column in columns]
        widths = [max(own, columns_in(name), 1) for own, name in zip(cells, self.header, strict=True)]
        words = [
            max(map(columns_in, re.split(r"\s|(?<=[a-z]{2}-)(?=[a-z]{2})", name))) for name in self.header
        ]
        are_numbers = self._are_numbers()
        for wraps_cells in (False, True):
            least = [
                max(min(word, _SHORT), min(cell, _NARROWEST) if wraps_cells and not is_number else cell)
                for word, cell, is_number in zip(words, cells, are_numbers, strict=True)
            ]
            while _across(widths) > room:
                spare = [width - floor for width, floor in zip(widths, least, strict=True)]
                if max(spare) <= 0:
                    break
                widths[spare.index(max(spare))] -= 1
        start = 0
        for group, count in self._spans():
            start += count
            widths[start - 1] += max(0, columns_in(group) - _across(widths[start - count : start]))
        return widths

    def text_width(self, room: int) -> int:
        return _across(self.widths(room))

    def as_text(self, room: int) -> list[str]:
        widths, are_numbers = self.widths(room), self._are_numbers()

        def set_row(cells: Sequence[str], is_header: bool = False) -> Iterator[str]:
            parts = [
                [cell]
                if columns_in(cell) <= width and "\n" not in cell
                else lines_of(cell, width, at_hyphens=is_header) or [""]
                for cell, width in zip(cells, widths, strict=True)
            ]
            height = max(map(len, parts))
            blanks = [[""] * (height - len(own)) for own in parts]
            parts = [b + own if is_header else own + b for own, b in zip(parts, blanks, strict=True)]
            for line in zip(*parts, strict=True):
                yield _GAP.join(map(_padded, line, widths, are_numbers, strict=True)).rstrip()

        lines, start = [], 0
        if any(self.groups):
            headings = []
            for group, count in self._spans():
                width = _across(widths[start : start + count])
                is_ruled = group and width >= len(group) + 4
                headings.append(_padded(f" {group} ".center(width, "-") if is_ruled else group, width, True))
                start += count
            lines.append(_GAP.join(headings).rstrip())
        lines += [*set_row(self.header, is_header=True), "-" * _across(widths)]
        lines += [line for row in self._aligned_body() for line in set_row(row)]
        return lines + [line for note in self._plain_notes() for line in lines_of(note, room)]

    def as_html(self) -> str:
        """The table alone. Its alignment is inline, since a notebook drops style sheets."""
        sides = [f' style="text-align:{"right" if own else "left"}"' for own in self._are_numbers()]
        head = ""
        if any(self.groups):
            spans = (
                f'<th colspan="{count}" class="group" style="text-align:center">{html.escape(group)}</th>'
                if group
                else f'<td colspan="{count}"></td>'
                for group, count in self._spans()
            )
            head = f"<tr>{''.join(spans)}</tr>"
        breakable = (html.escape(name).replace("=", "=<wbr>") for name in self.header)
        names = (f"<th{side}>{name}</th>" for name, side in zip(breakable, sides, strict=True))
        lines: list[str] = []
        body = list(self._body())
        has_blocks = self.keys > 1 and not all(row[0][0] for row in body)
        for row in body:
            cells = []
            for (text, mark), side in zip(row, sides, strict=True):
                kind = ' class="words"' if len(text) > _SHORT else ""
                cells.append(f"<td{kind}{side}>{_as_cell(text)}{mark and f'<sup>{mark}</sup>'}</td>")
            starts_block = has_blocks and row[0][0] and lines
            lines.append(f"<tr{' class="block"' if starts_block else ''}>{''.join(cells)}</tr>")
        return (
            f"<table><thead>{head}<tr>{''.join(names)}</tr></thead><tbody>{'\n'.join(lines)}</tbody></table>"
        )

    def notes_as_html(self) -> str:
        lettered = (f"<sup>{letter}</sup> {html.escape(note)}." for note, letter in self._letters().items())
        return " ".join([*map(html.escape, self.notes), *lettered])

    def as_markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\|*_`<\[$])", r"\\\1", text).replace("\n", " ")

        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(escaped, cells))} |"

        header = [": ".join(filter(None, pair)) for pair in zip(self.groups, self.header, strict=True)]
        rule = "|" + "".join("---:|" if own else "---|" for own in self._are_numbers())
        table = "\n".join([line(header), rule, *map(line, self._plain_body())])
        return "\n\n".join([table, *map(escaped, self._plain_notes())])

    def as_latex(self) -> str:
        def escaped(text: str) -> str:
            return text.translate(str.maketrans(_LATEX))

        def line(cells: Iterator[str] | list[str]) -> str:
            return " & ".join(cells) + r" \\"

        sides = "".join("r" if own else "l" for own in self._are_numbers())
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
        if any(self.groups):
            spans, rules, start = [], [], 0
            for group, count in self._spans():
                spans.append(rf"\multicolumn{{{count}}}{{c}}{{{escaped(group)}}}")
                rules += [rf"\cmidrule(lr){{{start + 1}-{start + count}}}"] if group else []
                start += count
            lines += [line(spans), " ".join(rules)]
        lines += [line(map(escaped, self.header)), r"\midrule"]
        for row in self._body():
            lines.append(line([escaped(text) + (mark and f"$^{{{mark}}}$") for text, mark in row]))
        lines.append(r"\bottomrule")
        room = max(self.text_width(200), 50)
        for text in (own for note in self._plain_notes() for own in lines_of(note, room)):
            lines.append(line([rf"\multicolumn{{{len(sides)}}}{{l}}{{\footnotesize {escaped(text)}}}"]))
        return "\n".join([*lines, r"\end{tabular}", ""])


def _as_cell(text: str) -> str:
    """An interval after a number is marked, so that a narrow page can put it underneath."""
    return _INTERVAL.sub(r'\1 <span class="interval">\2</span>', html.escape(text))


def _across(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)
