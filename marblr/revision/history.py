"""The rows of all extracts so far, as the model reads them, and how a new extract joins them.

A late or corrected outcome changes every risk after it, and the report covers every row. So a state
keeps all the rows, and each run goes through them again.
"""

from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.cells import fold
from marblr.files.streams import Records
from marblr.support.arrays import Ints
from marblr.support.text import label_text


def rows_of(records: Records, names: dict[str, Any], arrivals: NDArray[Any] | None) -> pd.DataFrame:
    """The columns that the `names` pick, and no others. An identifier is kept only as a hash."""
    table, columns = records.table, dict[str, Any](records.design.numbers)
    for name, (codes, levels) in records.design.groups.items():
        columns[name] = pd.Categorical.from_codes(codes, pd.Index(levels))
    parts = "time", "outcome", "outcome_time", "trials", "weights", "offset"
    values = records.times, records.outcomes, arrivals, *records.extras
    for part, each in zip(parts, values, strict=True):
        if each is not None:
            columns[table.columns[table.position(names[part])]] = each
    if names["id"] is not None:
        name = table.columns[table.position(names["id"], "--id")]
        if name in columns:
            raise ValueError(f"column {name!r} is in the model, so it cannot be the --id too")
        codes, levels = table.categories(name)
        hashes = [blake2b(level.lower().encode(), digest_size=8).hexdigest() for level in levels]
        columns[name] = pd.Categorical.from_codes(codes, pd.Index(hashes))
    return pd.DataFrame(columns)


def merge(
    held: pd.DataFrame | None, extract: pd.DataFrame, names: dict[str, Any]
) -> tuple[pd.DataFrame, Ints]:
    """All the rows, and where each of the extract's is among them.

    A row is one that is held if it has the same time and `id` or, with no `id`, the same values
    but for its outcome. The extract's values then stand, but an empty outcome erases none.
    """
    held = extract[:0] if held is None else held
    both = _stack(held, extract)
    column = {fold(name): name for name in both}
    time, outcome, arrival, identifier = (
        column.get(fold(names[part])) if names[part] else None
        for part in ("time", "outcome", "outcome_time", "id")
    )
    late = [name for name in (outcome, arrival) if name]
    keys = [time, identifier] if identifier else [name for name in both if name not in late]
    alike = _groups(both, keys)
    old = np.arange(len(both)) < len(held)
    known = both[outcome].notna().to_numpy()
    if identifier and (twice := pd.Series(alike[~old]).duplicated().to_numpy()).any():
        when = label_text(both[time][~old].iloc[twice.argmax()])
        raise ValueError(
            f"two rows at {when} have the same {identifier!r}; it must tell them apart"
        )

    # Among rows that are alike, those whose outcomes agree are paired first.
    partner = np.full(len(both), -1)
    for key in (_groups(both, [alike, *late]), alike):
        _pair(partner, key, old, known)
    restated = not identifier and _restates_all(both[time].to_numpy(), alike, old, partner >= 0)

    source, paired = np.arange(len(both)), np.flatnonzero(~old & (partner >= 0))
    source[partner[paired]] = paired
    kept = np.flatnonzero(np.where(old, (partner >= 0) | (not restated), partner < 0))
    merged = both.iloc[source[kept]].reset_index(drop=True)
    erased = known[kept] & ~known[source[kept]]
    for name in late:
        merged.loc[erased, name] = both[name].to_numpy()[kept[erased]]
    return merged, np.searchsorted(kept, np.where(partner >= 0, partner, source)[~old])


def _stack(held: pd.DataFrame, extract: pd.DataFrame) -> pd.DataFrame:
    """Names and levels keep their first spelling."""
    given, columns = {fold(name): extract[name] for name in extract}, {}
    for name in held:
        old, new = held[name], given[fold(name)]
        if _kind(old) != _kind(new):
            raise ValueError(
                f"column {name!r} holds {_kind(new)}, but held {_kind(old)} in earlier extracts"
            )
        columns[name] = pd.concat([old, new], ignore_index=True)
        if _kind(old) == "levels":
            text = columns[name].astype("str")
            columns[name] = text.groupby(text.str.lower()).transform("first").astype("category")
    return pd.DataFrame(columns)


def _groups(rows: pd.DataFrame, keys: list[Any]) -> Ints:
    return np.asarray(rows.groupby(keys, observed=True, dropna=False).ngroup(), np.int64)


def _kind(column: pd.Series) -> str:
    return {"M": "dates", "O": "levels"}.get(column.dtype.kind, "numbers")


def _pair(partner: Ints, key: Ints, old: NDArray[np.bool_], known: NDArray[np.bool_]) -> None:
    """Pair off free rows that share a key: first new outcomes, with held rows that wait for one."""
    sides = []
    for side, later in ((old, known), (~old, ~known)):
        rows = np.flatnonzero(side & (partner < 0))
        frame = pd.DataFrame({"row": rows, "key": key[rows]}).iloc[later[rows].argsort(stable=True)]
        sides.append(frame.assign(turn=frame.groupby("key").cumcount()))
    pairs = sides[0].merge(sides[1], on=["key", "turn"])
    partner[pairs["row_x"]], partner[pairs["row_y"]] = pairs["row_y"], pairs["row_x"]


def _restates_all(
    times: NDArray[Any], alike: Ints, old: NDArray[np.bool_], paired: NDArray[np.bool_]
) -> bool:
    """Whether the extract gives the whole history again, so that held rows which it lacks have been
    corrected. Otherwise it is refused wherever a row could as well be new as held."""
    labels, time = np.unique(times, return_inverse=True)
    same, lacking, extra = (
        np.bincount(time, each, len(labels))
        for each in (old & paired, old & ~paired, ~old & ~paired)
    )
    held = same + lacking > 0
    if (extra >= lacking).all() and (held.sum() > 1 or same.sum() > lacking.sum()):
        return True
    # Only the last time that is held can have been cut in two by the extracts.
    earlier = np.arange(len(labels)) < time[old].max(initial=0)
    changed = (same > 0) | (extra == lacking) | (earlier & (extra > lacking))
    unclear = (lacking > 0) & (extra > 0) & changed
    unclear[time[old & ~paired & np.isin(alike, alike[~old])]] = True
    if unclear.any():
        raise ValueError(
            f"at {label_text(labels[unclear.argmax()])}, the rows are only partly those in the "
            "state, so new ones cannot be told from old; give all the rows again, or start a "
            "state with --id and a column that identifies each row"
        )
    return False


def describe_rows(rows: pd.DataFrame) -> dict[str, Any]:
    """As JSON: each column's kind and values, with null for what is missing."""
    described = {}
    for name, column in rows.items():
        values = column.to_numpy()
        if _kind(column) == "dates":
            values = np.datetime_as_string(values, "auto")
        cells = np.where(column.isna(), None, values)  # type: ignore[call-overload]
        described[str(name)] = {"kind": _kind(column), "values": cells.tolist()}
    return described


def restore_rows(saved: dict[str, Any]) -> pd.DataFrame:
    def restore(kind: str, values: list[Any]) -> Any:
        if kind == "levels":
            return pd.Categorical(values)
        if kind == "dates":
            return np.array(values, "M8[us]")
        return np.array(values, np.int64 if set(map(type, values)) == {int} else np.float64)

    return pd.DataFrame({name: restore(**column) for name, column in saved.items()})
