"""Logs as CSV or Parquet tables, with a row for each step."""

import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from gymnasium import spaces

from chainerdqn._support.errors import InputError, first_line
from chainerdqn.envs.encoding import Encoding
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.logs.doubts import doubt_names, doubt_order, require_no_ids
from chainerdqn.logs.log import CHUNK_VALUES, Arrays, Chunk, Log, guessed

MOST_CATEGORIES, MOST_COLUMNS, MOST_WRITTEN = 1000, 10_000, 1000
_HEAD_BYTES = 2**20
_ENDS = "terminated", "done", "truncated"
# Unicode, and the code pages in which Excel saves. Among all encodings, a few signs are too little to go by.
_ENCODINGS = {"utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949", "gb18030", "big5"}
_ENCODINGS |= {f"cp{page}" for page in range(1250, 1258)}
_TRUE, _FALSE = "true wahr vrai verdadero vero verdadeiro waar", "false falsch faux falso onwaar"
# A number whose decimal mark is a point, or a comma. Either may have its thousands in groups.
_NUMBER = r"^[-+]?(([1-9]\d{{0,2}}([{groups} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|\pL{3})[-/.](\d{4}|\d\d))($|[ T,])"
_WITH = {mark: _NUMBER.format(mark=mark, groups=groups) for mark, groups in (".,", ",.")}


class _Column(NamedTuple):
    """Numbers, or with `labels`, the place of each row's text among those."""

    values: np.ndarray
    labels: tuple[str, ...] = ()


class _Sheet:
    """A table's cells, without its empty rows and columns. Rows go by the numbers that a spreadsheet gives them."""

    def __init__(self, table: pa.Table, first_row: int, delimiter: str, encoding: str = "utf-8") -> None:
        self.encoding = encoding
        columns = [
            (name.strip(), _tidied(column)) for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        is_used = functools.reduce(np.logical_or, (column.is_valid().to_numpy(False) for _, column in columns))
        self._rows, self._delimiter = first_row + np.flatnonzero(is_used), delimiter
        if not len(self._rows):
            raise InputError("it has no rows", "give a row for each step")
        self.cells: dict[str, Any] = {}
        for place, (name, column) in enumerate(columns):
            # A first column with no name is the index that pandas and R write.
            is_nameless = re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name)
            if is_nameless and (place == 0 or name or column.null_count == len(column)):
                continue
            key = name.lower() if _is_reserved(name.lower()) else name
            if is_nameless or key in self.cells:
                cause = f"column {place + 1} has {f'the name {name!r:.40} of another' if name else 'no name'}"
                raise InputError(cause, "give each column a name of its own")
            self.cells[key] = column if is_used.all() else column.filter(is_used)

    def _refusal(self, name: str, is_wrong: Any, problem: str, remedy: str = "mend that cell") -> InputError:
        place = int(np.argmax(is_wrong))
        cell = self.cells[name][place].as_py()
        shown = "" if cell is None else f"holds {cell!r:.40}, which "
        return InputError(f"row {self._rows[place]:,} of the column {name!r:.40} {shown}{problem}", remedy)

    def _filled(self, name: str) -> Any:
        if (cells := self.cells[name]).null_count:
            raise self._refusal(name, cells.is_null(), "is empty", "fill it in, or remove its episode")
        return cells

    def fill(self, name: str, where: np.ndarray, source: str) -> None:
        """Give the empty cells of a column in these rows the values of another."""
        if (cells := self.cells[name]).null_count:
            others = self.cells[source]
            cells = cells.cast(others.type) if cells.null_count == len(cells) else cells
            self.cells[name] = pc.if_else(pc.and_(cells.is_null(), where), others, cells)

    def episodes(self) -> np.ndarray:
        """For each row, the number of its episode in the order of their first rows."""
        return self._filled("episode").combine_chunks().dictionary_encode().indices.to_numpy()

    def single(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.size != len(values):
            raise self._refusal(name, [True], "is not one value")
        return values.ravel()

    def flags(self, name: str) -> np.ndarray:
        if pa.types.is_nested((cells := self._filled(name)).type):
            if not (are_flags := np.isin(values := self.numbers(name), (0, 1))).all():
                raise self._refusal(name, ~are_flags.reshape(len(values), -1).all(axis=1), "is not all 0 and 1")
            return values.astype(bool)
        words = pc.utf8_lower(cells.cast(pa.string()))
        truths = f"{_TRUE} 1 1.0 1,0 1.00 1,00 yes y t", f"{_FALSE} 0 0.0 0,0 0.00 0,00 no n f"
        is_true, is_false = (pc.is_in(words, pa.array(each.split())).to_numpy() for each in truths)
        if not (is_true | is_false).all():
            raise self._refusal(name, ~is_true & ~is_false, "is neither true nor false")
        return is_true

    def numbers(self, name: str) -> np.ndarray:
        return self.read(name, may_be_text=False).values

    def read(self, name: str, may_be_text: bool = True) -> _Column:
        cells = self._filled(name)
        if pa.types.is_string(cells.type):
            if (values := self._parsed(name, cells, may_be_text)) is None:
                return self._categories(name, cells)
        else:
            values = self._stored(name, cells)
        if not (fits := (abs(values) <= np.finfo(np.float32).max).reshape(len(values), -1).all(axis=1)).all():
            raise self._refusal(name, ~fits, "is not a finite number")
        return _Column(values)

    def _stored(self, name: str, cells: Any) -> np.ndarray:
        """Parquet's numbers, or its lists of them, as flat rows however they are nested."""
        inner, rows = cells, len(cells)
        while any(test(inner.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)):
            lengths = pc.list_value_length(inner).fill_null(0).to_numpy().reshape(rows, -1)
            if (is_odd := ((lengths != lengths[0, 0]) | (lengths == 0)).any(axis=1)).any():
                raise self._refusal(name, is_odd, "is empty, or has another length than the first")
            inner = pc.list_flatten(inner)
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        if not any(test(inner.type) for test in kinds):
            raise self._refusal(name, [True], "is neither a number, a list of numbers, nor text", "remove that column")
        values = inner.cast(pa.float64(), safe=False).to_numpy()
        return values if inner is cells else values.reshape(rows, -1)

    def _categories(self, name: str, cells: Any) -> _Column:
        labels = pc.unique(cells)
        # A few such texts may as well be versions or codes.
        if len(labels) > 7 and pc.all(pc.match_substring_regex(labels, _DATE)).as_py():
            cause = f"the column {name!r:.40} holds dates, which a policy would never meet again"
            raise InputError(cause, "sort the rows from the oldest, then remove it, or give its weekday or month")
        if len(labels) > MOST_CATEGORIES:
            cause = (
                f"the column {name!r:.40} has {len(labels):,} different texts, over the limit of {MOST_CATEGORIES:,}"
            )
            if labels[0].as_py()[0] in "[(":
                raise InputError(cause, "give each number of its lists a column, or save the table as Parquet")
            raise InputError(cause, "remove it if it is a date or an id, or call it episode")
        labels, spellings = labels.sort(), dict[str, str]()
        for label in labels.to_pylist():
            # Short codes, such as those of chess pieces, may well differ in their case alone.
            if len(label) > 2 and (other := spellings.setdefault(label.casefold(), label)) != label:
                problem = f"is written {label!r:.40} elsewhere"
                raise self._refusal(name, pc.equal(cells, other), problem, "write them alike, or tell them apart")
        return _Column(pc.index_in(cells, labels).to_numpy(), tuple(labels.to_pylist()))

    def _parsed(self, name: str, cells: Any, may_be_text: bool) -> np.ndarray | None:
        """None for a column of text, which is one whose cells are mostly not numbers."""
        if self._delimiter in (",", ""):
            try:
                return cells.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass
        # Each different cell is looked at once.
        encoded = cells.combine_chunks().dictionary_encode()
        texts, places = _bare(encoded.dictionary), encoded.indices.to_numpy()
        fits = {mark: pc.match_substring_regex(texts, pattern).to_numpy(False) for mark, pattern in _WITH.items()}
        if (is_number := fits["."] | fits[","])[places].mean() < 0.5 and may_be_text:
            return None
        if not is_number.all():
            raise self._refusal(name, ~is_number[places], "is not a number" + ", as the others are" * may_be_text)
        mark = max(fits, key=lambda mark: fits[mark][places].sum())
        if (has_mark := pc.match_substring_regex(texts, "[.,]").to_numpy(False)).any() and (
            fits["."] & fits[","]
        ).all():
            if not (mark := self._decimal_mark):
                remedy = "save the table with no separator of thousands, and more or fewer than three decimals"
                raise self._refusal(name, has_mark[places], "may have decimals or thousands", remedy)
        elif not fits[mark].all():
            raise self._refusal(name, ~fits[mark][places], "has another decimal mark than the others")
        digits = pc.replace_substring(pc.replace_substring_regex(texts, rf"[^-\deE{mark}]", ""), ",", ".")
        is_percent = pc.match_substring(encoded.dictionary, "%").to_numpy(False)
        return (digits.cast(pa.float64()).to_numpy() / np.where(is_percent, 100, 1))[places]

    @functools.cached_property
    def _decimal_mark(self) -> str:
        """The one that the table's other numbers show, if they do."""
        marks = set[str]()
        for cells in self.cells.values():
            texts = _bare(cells.slice(0, 10_000).cast(pa.string()))
            point, comma = (pc.match_substring_regex(texts, _WITH[mark]).fill_null(False).to_numpy() for mark in ".,")
            marks |= {mark for mark, only in zip(".,", (point & ~comma, comma & ~point), strict=True) if only.any()}
        return marks.pop() if len(marks) == 1 else ""


def _tidied(column: Any) -> Any:
    """Text without spaces at its ends, and null where that leaves nothing."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not (pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)):
        return column.cast(kind)
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = text if pc.all(pc.string_is_ascii(text)).as_py() else pc.utf8_normalize(text, "NFC")
    return pc.if_else(pc.equal(text, ""), None, text)


def _bare(texts: Any) -> Any:
    """Numbers without the dress that spreadsheets give them, and truth values as 1 and 0."""
    texts = pc.utf8_normalize(texts, "NFKC")
    changes = {r"\x{2212}": "-", r"\x{2019}": "'", r"^[$€£¥] *-$|^- *[$€£¥]$": "0", r" *[$€£¥%] *": ""}
    changes |= {r"^\( *(.*?) *\)$": r"-\1", r"^(.+)-$": r"-\1", r"^- +": "-"}
    changes |= {f"(?i)^({words.replace(' ', '|')})$": digit for words, digit in ((_TRUE, "1"), (_FALSE, "0"))}
    return functools.reduce(lambda each, change: pc.replace_substring_regex(each, *change), changes.items(), texts)


def _is_reserved(name: str) -> bool:
    return name in ("reward", "episode", *_ENDS) or name.partition(".")[0] in ("action", "action_mask")


def _read_csv(path: Path) -> _Sheet:
    """The header is the first line that has the column `reward`, which also shows the delimiter."""
    with pa.input_stream(str(path)) as file:
        head = file.read(_HEAD_BYTES)
    # A head that is all ASCII says nothing of the rest.
    encoding = "utf-8"
    if not head.isascii() or b"\0" in head:
        # The pound sign before a price is a letter in cp1250.
        likely = _ENCODINGS - {"cp1250"} if re.search(rb"[\xa3\xa5] *\d[\d,]*(\.\d|,\d{3})", head) else _ENCODINGS
        encoding = chardet.detect(head, include_encodings=likely)["encoding"] or encoding
    for skipped, line in enumerate(re.split(r"\r\n|\r|\n", head.decode(encoding, "replace"), maxsplit=100)[:100]):
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(names) > 1 and "reward" in [name.strip().lower() for name in names]:
                if len(names) > MOST_COLUMNS:
                    raise InputError(f"it has over {MOST_COLUMNS:,} columns", "save it as an .npz")
                return _read_rows(path, encoding, skipped + 1, delimiter, names)
    remedy = "give a CSV, Parquet or .npz file; a table needs the columns action, reward, and terminated or done"
    raise InputError("none of its first lines names a column `reward`", remedy)


def _read_rows(path: Path, encoding: str, skipped: int, delimiter: str, names: list[str]) -> _Sheet:
    places, ragged = [str(place) for place in range(len(names))], []

    def refuse(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f" \t\x1a{delimiter}") else "skip"

    try:
        table = pyarrow.csv.read_csv(
            str(path),
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=skipped, column_names=places, encoding=encoding),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=refuse
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        cause = f"row {ragged[-1].number:,} has {ragged[-1].actual_columns} cells, but the header has {len(names)}"
        raise InputError(cause, "mend that row, or remove it if it is no step") from None
    return _Sheet(table.rename_columns(names), skipped + 1, delimiter, encoding)


def read_table(path: Path, is_parquet: bool) -> Log:
    try:
        sheet = _Sheet(pyarrow.parquet.ParquetFile(path).read(), 1, "") if is_parquet else _read_csv(path)
        return _as_log(sheet, path.name)
    except (pa.ArrowException, UnicodeError, csv.Error, OSError) as error:
        raise InputError(
            f"it cannot be read as a table ({first_line(error)})", "save it again as CSV in UTF-8"
        ) from None


def _as_log(sheet: _Sheet, name: str) -> Log:
    names = [*sheet.cells]
    acted, masked = (_family(names, kind) for kind in ("action", "action_mask"))
    needed = {"action": acted, "reward": "reward" in names, "terminated or done": {"terminated", "done"} & {*names}}
    if missing := [each for each, is_there in needed.items() if not is_there]:
        remedy = f"rename one of {', '.join(names):.200}"
        if missing == ["terminated or done"]:
            remedy = "add done, with 1 where an episode ends: in every row, if no decision bears on a later one"
        raise InputError(f"it has no column {' and no '.join(missing)}", remedy)
    others = [each for each in names if not _is_reserved(each)]
    seen = [each for each in others if not (each.startswith("next_") and each.removeprefix("next_") in others)]
    if not seen:
        raise InputError("it has no column for the observation", "add those that the actions depend on")
    if (has_next := len(seen) < len(others)) and (lacking := [each for each in seen if f"next_{each}" not in others]):
        raise InputError(f"it has next_ columns, but no next_{lacking[0]}", "give one for each column, or none")

    # Episodes may take turns in the table.
    episodes = sheet.episodes() if "episode" in names else np.zeros(1, int)
    order = np.argsort(episodes, kind="stable") if (np.diff(episodes) < 0).any() else slice(None)
    flags = {each: sheet.single(each, sheet.flags(each)) for each in _ENDS if each in names}
    terminated = flags["terminated"] if "terminated" in flags else flags["done"] & ~flags.get("truncated", np.False_)
    ends = np.any([*flags.values()], axis=0)[order]
    ends[np.flatnonzero(np.diff(episodes[order]))] = True

    labels, now, later = [], [], []
    for each in seen:
        if has_next:  # no value is taken from beyond a terminal step
            sheet.fill(f"next_{each}", terminated, each)
        column, *after = _alike([sheet.read(prefix + each) for prefix in ("", "next_")[: 1 + has_next]], each)
        labels.append(column.labels)
        now.append(column.values[order])
        later += [other.values[order] for other in after]
    columns, doubts = dict(zip(seen, now, strict=True)), ""
    require_no_ids(columns, ends)
    if not has_next:
        numbers = {each: values for (each, values), texts in zip(columns.items(), labels, strict=True) if not texts}
        doubts = doubt_order(numbers, ends, episodes[order], terminated[order])
    actions = {key: each[order] for key, each in _actions(sheet, acted).items()}
    has_named_actions = actions.get("", ends).dtype.kind == "U"
    if has_named_actions and not masked.keys() - set(np.unique(actions[""]) if masked else ()):
        masked = dict(sorted(masked.items()))  # flags that go by the texts take their order
    masks = np.column_stack([*map(sheet.flags, masked.values())])[order] if masked else None
    shapes, has_text = [each.shape[1:] for each in now], any(labels)
    # The keys of an environment's Dict find their columns.
    keys = [str(place) if has_text else each.removeprefix("observation.") for place, each in enumerate(seen)]
    keys = keys if len(set(keys)) == len(keys) else seen

    def chunks() -> Iterator[Chunk]:
        rows = max(
            CHUNK_VALUES // sum(len(each) or values[0].size for each, values in zip(labels, now, strict=True)), 1
        )
        for start in range(0, len(ends), rows):
            cut = ([each[start : start + rows] for each in arrays] for arrays in (now, later) if arrays)
            yield Chunk(*(dict(zip(keys, each, strict=True)) for each in cut))

    def guess(spec: EnvSpec) -> Signature:
        if not has_text:
            return guessed(spec, Encoding.plain((sum(each[0].size for each in now),), "float32"), actions, masks)
        kinds = zip(labels, shapes, strict=True)
        encoding = Encoding.of(
            spaces.Tuple(spaces.Discrete(len(each)) if each else spaces.Box(0, 1, shape) for each, shape in kinds)
        )
        parts = tuple(dataclasses.replace(part, labels=each) for part, each in zip(encoding.parts, labels, strict=True))
        return guessed(spec, dataclasses.replace(encoding, parts=parts), actions, masks)

    shown = [f"{each} (one of {len(texts)} texts)" if texts else each for each, texts in zip(seen, labels, strict=True)]
    following = ", and the next_ columns are where each step led" * has_next
    doubts += doubt_names(seen)
    if not sheet.encoding.lower().startswith("utf"):
        words = itertools.chain(seen, *labels, np.unique(actions[""]).tolist() if has_named_actions else [])
        word = next(itertools.filterfalse(str.isascii, words), None)
        doubts += f" If {word!r:.40} is garbled, save the table as CSV in UTF-8." if word else ""
    return Log(
        name=name,
        chunks=chunks,
        actions=actions,
        rewards=sheet.single("reward", sheet.numbers("reward"))[order],
        terminated=terminated[order],
        ends=ends,
        masks=masks,
        guess=guess,
        columns=dict(zip(seen, shapes, strict=True)),
        has_text=has_text,
        reading=f"The observation is the columns {', '.join(shown):.1000}{following}.{doubts:.1000}",
    )


def _family(names: list[str], kind: str) -> dict[str, str]:
    """The columns `kind` and `kind.KEY`, by their keys. Keys that are all numbers come in the order of those."""
    family = {each.partition(".")[2]: each for each in names if each.partition(".")[0] == kind}
    if len(family) > 1 and "" in family:
        raise InputError(f"it has a column {kind} beside {kind}.{max(family):.40}", "number them all from 0")
    return dict(sorted(family.items(), key=lambda item: int(item[0]))) if all(map(str.isdecimal, family)) else family


def _actions(sheet: _Sheet, acted: dict[str, str]) -> Arrays:
    """Numbered columns make one array, and named ones the parts of a Dict."""
    columns = {key: sheet.read(name) for key, name in acted.items()}
    if "" in columns and (texts := columns[""]).labels:
        return {"": np.array(texts.labels)[texts.values]}
    if any(each.labels for each in columns.values()):
        raise InputError("its actions have several columns, and text among them", "number the texts from 0")
    arrays = {key: each.values for key, each in columns.items()}
    return {"": np.column_stack([*arrays.values()])} if all(map(str.isdecimal, arrays)) else arrays


def _alike(columns: list[_Column], name: str) -> list[_Column]:
    """The columns with one numbering of their texts."""
    if len({bool(each.labels) for each in columns}) > 1:
        raise InputError(f"only one of the columns {name!r:.40} and its next_ is text", "make them alike")
    labels = tuple(sorted({label for each in columns for label in each.labels}))
    return [_Column(np.searchsorted(labels, each.labels)[each.values], labels) if labels else each for each in columns]


def write_table(path: Path, arrays: Arrays, as_parquet: bool) -> None:
    """Each value of an array with more axes than its rows gets a column of its own."""
    columns = Arrays()
    for name, array in arrays.items():
        values = np.asarray(array).reshape(len(array), -1).T
        columns |= {name if array.ndim == 1 else f"{name}.{place}": each for place, each in enumerate(values)}
    with path.open("wb") as file:
        (pyarrow.parquet.write_table if as_parquet else pyarrow.csv.write_csv)(pa.table(columns), file)
