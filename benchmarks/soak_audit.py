"""The soak's checks and its tables. The run folder is read with DuckDB, and with none of the product's code."""

import math
from collections import Counter
from statistics import median

import duckdb

from benchmarks.million import QUESTIONS
from benchmarks.soak_server import FAULTS, request_of

PROMISE = 2.0  # seconds within which a reply is on disk
# The only kills that may lose anything, each with the seconds for which requests may still arrive after it.
LOSSY = {"API actor": 0.5, "SIGKILL": 10.0}
EARLY, LATE = (0.15, 0.35), (0.8, 1.0)  # shares of the readings that are compared
# How far each may grow: by a share, and then by an amount.
SLACK = {"pss": (0.1, 30), "heap": (0.05, 10), "descriptors": (0.1, 20), "threads": (0, 4)}


def indexes_reached(out):
    return dict(_rows(out, "select model, max(sample_index) + 1 from samples group by 1 order by 1"))


def report(soak, api, targets, survivors):
    """Prints the tables, and gives the exit status."""
    checks = [
        _faults(api),
        _kills(soak),
        _indexes(soak.out, targets),
        _replies(soak.out, api, soak.kills),
        _ledger(soak.out, api, soak.kills),
        _money(soak.out, api),
        _leftovers(soak, survivors),
    ]
    _table(["Check", "Found"], checks)
    readings = _comparable(soak.readings)
    memory = [_memory(role, readings) for role in ("driver", "reducer", "API actors", "Ray")]
    first, last = (reading["seconds"] / 60 for reading in (readings[0], readings[-1]))
    compacted = readings[-1]["files"] - readings[0]["files"]
    print(f"\nIn minutes {first:.1f} to {last:.1f} of the stretch without a kill, {compacted} files apart:\n")
    _table(["Processes", "PSS, MB", "Heap, MB", "Descriptors", "Threads"], memory)
    print(*soak.surprises, sep="\n")
    return int(not all(row[-1] for row in checks + memory))


def _faults(api):
    faults = Counter(seen.fault for seen in api.seen.values() if seen.fault)
    found = f"{faults.total():,} of {api.count:,} requests, in {len(faults)} ways"
    return "Faults", found, faults.keys() == FAULTS.keys()


def _kills(soak):
    kills = ", ".join(f"{count} {kill}" for kill, count in sorted(Counter(kill for kill, _ in soak.kills).items()))
    found = f"{kills}; {len(soak.surprises)} unexpected exits, {soak.failed_starts} failed starts of Ray"
    return "Kills", found, not soak.surprises


def _indexes(out, targets):
    query = "select model, count(*), count(distinct sample_index), min(sample_index), max(sample_index) from samples"
    crowds = _rows(out, f"{query} where decoding = 'sample' group by model, crowd_id")
    expected = [(model, n, n, 0, n - 1) for model, n in targets.items()] * QUESTIONS
    stored, distinct = (sum(crowd[column] for crowd in crowds) for column in (1, 2))
    missing, files = QUESTIONS * sum(targets.values()) - distinct, len(list(out.glob("samples/*.parquet")))
    found = f"{stored:,} samples in {files} files; {missing} missing, {stored - distinct} twice"
    return "Every index once", found, sorted(crowds) == sorted(expected)


def _replies(out, api, kills):
    names = [name for (name,) in _rows(out, "select split_part(text, ' ', 1) from samples")]
    stored, doubled = Counter(map(request_of, set(names))), len(names) - len(set(names))
    paid = {number: seen for number, seen in api.seen.items() if not seen.is_extraction}
    lost = [(seen.replies - stored[number], seen) for number, seen in paid.items() if seen.replies != stored[number]]
    oldest = max((_age_at_a_kill(seen, kills) for _, seen in lost), default=0)
    found = (
        f"{sum(count for count, _ in lost):,} of {sum(seen.replies for seen in paid.values()):,} lost, "
        f"the oldest {oldest:.1f} s before a hard kill; {doubled} stored twice"
    )
    return "Paid replies", found, oldest <= PROMISE and not doubled


def _ledger(out, api, kills):
    [(rows, distinct)] = _rows(out, "select count(*), count(distinct request_id) from requests")
    [(sent,)] = _rows(out, "select count(*) from requests where event in ('ok', 'failed')")
    [(orphans,)] = _rows(out, "select count(*) from samples anti join requests using (request_id)")
    excused = sum(_age_at_a_kill(seen, kills) <= PROMISE for seen in api.seen.values())
    found = (
        f"{sent:,} of the server's {api.count:,} requests, of which {excused:,} met a hard kill; "
        f"{rows - distinct} rows twice, {orphans} samples without one"
    )
    return "Ledger", found, api.count - excused <= sent <= api.count and rows == distinct and not orphans


def _money(out, api):
    [(cost, *held)] = _rows(out, "select sum(cost), sum(cost_at_risk), sum(reserved) from requests")
    counted = cost + sum(held)
    found = f"${api.bill:.2f} billed; ${cost:.2f} recorded, and ${counted:.2f} counted against the cap"
    return "Money", found, cost - 1e-6 <= api.bill <= counted + 1e-6


def _leftovers(soak, survivors):
    files = [*soak.temporary.iterdir(), *soak.out.glob("journal/*"), *soak.out.glob(".*.unfinished")]
    found = f"{len(survivors)} of {len(soak.seen)} processes; {len(files)} temporary files or folders"
    return "Left behind", " ".join([found, *(path.name for path in files[:3])]), not (survivors or files)


def _comparable(readings):
    """Writing its first Parquet file raises a reducer's memory once, so the longer side of that is taken."""
    before = [reading for reading in readings if reading["files"] == readings[0]["files"]]
    return max(before, readings[len(before) :], key=len)


def _memory(role, readings):
    def usual(measure, span):
        first, last = (round(share * len(readings)) for share in span)
        return median(reading[role][measure] for reading in readings[first:last])

    changes = {measure: (usual(measure, EARLY), usual(measure, LATE)) for measure in SLACK}
    flat = all(late <= early * (1 + SLACK[name][0]) + SLACK[name][1] for name, (early, late) in changes.items())
    return role, *(f"{early:.0f} to {late:.0f}" for early, late in changes.values()), flat


def _age_at_a_kill(seen, kills):
    """How long a request had been over at the next kill that may lose it."""
    ages = (max(0, at - seen.ended_at) for kill, at in kills if kill in LOSSY and seen.at < at + LOSSY[kill])
    return min(ages, default=math.inf)


def _rows(out, query):
    with duckdb.connect() as database:
        for table in ("samples", "requests"):
            database.read_parquet(f"{out}/{table}/*.parquet").create_view(table)
        return database.sql(query).fetchall()


def _table(header, rows):
    lines = [[*header, "Passed"], *([*row[:-1], "yes" if row[-1] else "**no**"] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    print(head, "|---" * len(lines[0]) + "|", *body, sep="\n")
